import { createHash } from 'node:crypto';
import { cpSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { parseEnv } from 'node:util';
import { explain } from '../../src/common/errors.ts';
import { lastLines } from '../../src/common/format.ts';
import { type Invocation, lastValueOf } from '../cluster/node-flags.ts';
import type { NodeService } from '../cluster/node-service.ts';
import type { Site } from '../site.ts';
import { invocationFrom } from './installer-files.ts';
import type { LabMachine } from './machine.ts';
import { type Reply, unknownCall } from './systemd.ts';

const RESET_DONE =
  'Managed etcd cluster membership has been reset, restart without --cluster-reset flag now. Backup and delete server/db on each peer etcd server and rejoin the nodes';

/** Where the cluster's CAs are kept in etcd, encrypted with this token. */
export const bootstrapKeyOf = (token: string): string =>
  `/bootstrap/${createHash('sha256')
    .update(token.replace(/^K10\w+::\w+:/, ''))
    .digest('hex')
    .slice(0, 12)}`;

const logged = (level: string, text: string): string => `level=${level} msg="${text}"\n`;

/** What a person can ask of the `k3s` or `rke2` binary, beside running as a service. */
export class DistroProgram {
  /** Lets a test make a reset poll for ever, as it does while etcd won't start. */
  resetHangs = false;

  constructor(
    private readonly site: Site,
    private readonly machine: LabMachine,
    private readonly service: NodeService,
  ) {}

  async run(args: string[], environment = ''): Promise<Reply> {
    const { program } = this.site;
    const { certificates } = this.service;
    const [command, ...rest] = args;
    if (command === '--version')
      return {
        code: 0,
        stdout: `${program} version ${this.service.version} (0123abcd)\ngo version go1.24.9\n`,
      };
    if (command === 'certificate' && rest[0] === 'check')
      return { code: 0, stderr: `${certificates.report().join('\n')}\n` };
    if (command === 'certificate' && rest[0] === 'rotate') {
      const kept = certificates.rotate();
      this.#forceRestart();
      return { code: 0, stderr: logged('info', `Successfully backed up certificates to ${kept}`) };
    }
    const invocation = invocationFrom(
      this.machine,
      program,
      rest,
      parseEnv(environment) as Invocation['env'],
    );
    if (command !== 'server' || lastValueOf(invocation, 'cluster-reset') !== 'true')
      return unknownCall(program, args);
    return await this.#reset(invocation).then(
      // The level is no guide: some releases log their success as fatal.
      () => ({
        code: 0,
        stderr: logged('info', `${program} is up and running`) + logged('fatal', RESET_DONE),
      }),
      (error) => ({ code: 1, stderr: logged('fatal', lastLines(explain(error), 1).trim()) }),
    );
  }

  #path(...parts: string[]): string {
    return join(this.machine.paths.rancher, this.site.program, ...parts);
  }

  #forceRestart(): void {
    if (this.site.program === 'rke2') writeFileSync(this.#path('force-restart'), '');
  }

  async #reset(invocation: Invocation): Promise<void> {
    const { service } = this;
    const { member } = service;
    if (!member) throw new Error('lab: only a server can be reset');
    if (service.isRunning) throw new Error('listen tcp :6443: bind: address already in use');
    // RKE2 ends its etcd and its API server before it looks at its flags.
    await service.stop();
    if (lastValueOf(invocation, 'server'))
      throw new Error(
        'cannot perform cluster-reset while server URL is set - remove server from configuration before resetting',
      );
    const snapshot = lastValueOf(invocation, 'cluster-reset-restore-path');
    const [flag, tokenFile] = [this.#path('server/db/reset-flag'), this.#path('server/token')];
    const token =
      lastValueOf(invocation, 'token') ||
      (existsSync(tokenFile) ? readFileSync(tokenFile, 'utf8').trim() : '');
    if (snapshot && !token)
      throw new Error(`${tokenFile} does not exist, please pass --token to complete the restoration`);
    if (snapshot && lastValueOf(invocation, 'etcd-s3') === 'true')
      throw new Error('failed to download snapshot from S3: The specified key does not exist.');
    if (snapshot && !existsSync(snapshot)) throw new Error(`etcd: snapshot path does not exist: ${snapshot}`);
    if (!snapshot && existsSync(flag))
      throw new Error(
        `Managed etcd cluster membership was previously reset, please remove the cluster-reset flag and start ${this.site.program} normally.`,
      );

    service.certificates.atStart(true);
    if (snapshot) {
      this.#forceRestart();
      await member.restore(snapshot);
    }
    mkdirSync(dirname(flag), { recursive: true });
    writeFileSync(flag, '');
    if (this.resetHangs) await new Promise(() => undefined);
    await member.runAlone(async () => {
      const keys = await member.etcdctl('get', '/bootstrap/', '--prefix', '--keys-only');
      if (keys.trim() && !keys.includes(bootstrapKeyOf(token)))
        throw new Error('bootstrap data already found and encrypted with different token');
    });
    cpSync(this.#path('server/tls'), this.#path(`server/tls-${Math.floor(Date.now() / 1000)}`), {
      recursive: true,
    });
  }
}
