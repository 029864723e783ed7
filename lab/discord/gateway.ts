import { randomUUID } from 'node:crypto';
import type { Server } from 'node:http';
import { type WebSocket, WebSocketServer } from 'ws';
import { APPLICATION_ID, BOT_TOKEN, BOT_USER, GUILD, GUILD_ID } from './guild.ts';

const OP = { dispatch: 0, heartbeat: 1, identify: 2, resume: 6, hello: 10, heartbeatAck: 11 };

/** Discord's gateway. What is dispatched while no bot is connected is lost, as an interaction would be. */
export class Gateway {
  readonly #server: WebSocketServer;
  readonly #sessions = new Set<WebSocket>();
  #sequence = 0;

  constructor(
    http: Server,
    readonly url: string,
    private readonly threads: () => object[],
  ) {
    this.#server = new WebSocketServer({ server: http }).on('connection', (socket) => this.#greet(socket));
  }

  get isConnected(): boolean {
    return this.#sessions.size > 0;
  }

  dispatch(event: string, data: object, to: Iterable<WebSocket> = this.#sessions): void {
    this.#sequence += 1;
    for (const socket of to)
      socket.send(JSON.stringify({ op: OP.dispatch, t: event, s: this.#sequence, d: data }));
  }

  close(): void {
    for (const socket of this.#server.clients) socket.terminate();
    this.#server.close();
  }

  #greet(socket: WebSocket): void {
    socket.send(JSON.stringify({ op: OP.hello, d: { heartbeat_interval: 41250 } }));
    socket.on('close', () => this.#sessions.delete(socket)).on('error', () => socket.terminate());
    socket.on('message', (raw) => {
      const { op, d } = JSON.parse(String(raw));
      if (op === OP.heartbeat) return socket.send(JSON.stringify({ op: OP.heartbeatAck }));
      if (op !== OP.identify && op !== OP.resume) return socket.close(4001, 'Unknown opcode');
      if (d.token !== BOT_TOKEN) return socket.close(4004, 'Authentication failed');
      this.#sessions.add(socket);
      if (op === OP.resume) return this.dispatch('RESUMED', {}, [socket]);
      const application = { id: APPLICATION_ID, flags: 0 };
      const guilds = [{ id: GUILD_ID, unavailable: true }];
      this.dispatch(
        'READY',
        {
          v: 10,
          user: BOT_USER,
          guilds,
          session_id: randomUUID(),
          resume_gateway_url: this.url,
          application,
        },
        [socket],
      );
      this.dispatch('GUILD_CREATE', { ...GUILD, threads: this.threads() }, [socket]);
    });
  }
}
