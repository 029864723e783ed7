import type { Readable } from 'node:stream';
import { noop } from 'cockatiel';
import { Etcd3, type ICallable, type IHashKVResponse } from 'etcd3';
import type { Address, Dial } from '../common/dial.ts';
import { Failure, messageOf, Unreachable } from '../common/errors.ts';
import type { RemoteCall } from '../common/remote-calls.ts';
import { auditCall } from '../common/remote-calls.ts';
import { MINUTE, SECOND } from '../common/time.ts';
import { Tunnel } from './tunnel.ts';

export interface Credentials {
  ca: Buffer;
  cert: Buffer;
  key: Buffer;
}

export interface ListedMember {
  id: string;
  /** Empty until its first start. */
  name: string;
  learner: boolean;
  peerUrls: string[];
  clientUrls: string[];
}

export type Alarm = 'NOSPACE' | 'CORRUPT';

export interface MemberStatus {
  id: string;
  clusterId: string;
  /** Absent while it knows of no leader. */
  leaderId?: string;
  version: string;
  dbSize: number;
  dbSizeInUse: number;
  raftIndex: number;
  appliedIndex: number;
  revision: string;
  learner: boolean;
  alarms: { memberId: string; alarm: Alarm }[];
}

/** IDs are 64 bits, beyond JavaScript's numbers. etcd3 gives them in decimal, and etcdctl prints hex. */
export const hexId = (decimal: string): string => BigInt(decimal).toString(16);
const decimalId = (hex: string): string => BigInt(`0x${hex}`).toString();

const CHANGE_TIMEOUT_MS = 15 * SECOND;
const STALL_TIMEOUT_MS = MINUTE;
const LONG_TIMEOUT_MS = 30 * MINUTE;
/** No answer, or one that means "not yet". */
const NO_ANSWER =
  /DEADLINE_EXCEEDED|UNAVAILABLE|CANCELLED|timed out|deadline exceeded|no leader|not leader|leader changed|unhealthy cluster|in sync with leader|dropped|ECONNRESET|client was already closed/i;

/** Talks to exactly one member. Every call has a deadline, and none is ever retried. */
export class MemberClient {
  private constructor(
    private readonly etcd: Etcd3,
    private readonly tunnel: Tunnel,
    private readonly origin: { target: string; cluster?: string },
  ) {}

  static async open(
    { via, dial, address }: { via: string; dial: Dial; address: Address },
    credentials: Credentials,
    { serverName, cluster }: { serverName: string; cluster?: string },
  ): Promise<MemberClient> {
    const tunnel = await Tunnel.open(dial, address);
    const etcd = new Etcd3({
      hosts: `https://127.0.0.1:${tunnel.port}`,
      credentials: {
        rootCertificate: credentials.ca,
        certChain: credentials.cert,
        privateKey: credentials.key,
      },
      grpcOptions: {
        'grpc.ssl_target_name_override': serverName,
        'grpc.enable_http_proxy': 0,
        'grpc.enable_channelz': 0,
      },
      // Left to itself, etcd3 sends a mutation up to three times.
      faultHandling: { host: () => noop, global: noop },
    });
    return new MemberClient(etcd, tunnel, { target: `${address.host}:${address.port} via ${via}`, cluster });
  }

  async status(deadline: number): Promise<MemberStatus> {
    const status = await this.#call(this.etcd.maintenance.status({ deadline }));
    return {
      id: hexId(status.header.member_id),
      clusterId: hexId(status.header.cluster_id),
      leaderId: status.leader === '0' ? undefined : hexId(status.leader),
      version: status.version,
      dbSize: Number(status.dbSize),
      dbSizeInUse: Number(status.dbSizeInUse),
      raftIndex: Number(status.raftIndex),
      appliedIndex: Number(status.raftAppliedIndex),
      revision: status.header.revision,
      learner: status.isLearner,
      // Status carries the alarms as text, and unlike the alarm list it needs no quorum.
      alarms: status.errors.flatMap((error) => {
        const alarm = /alarm:\s*(NOSPACE|CORRUPT)/.exec(error)?.[1] as Alarm | undefined;
        return alarm ? [{ memberId: hexId(/memberID:\s*(\d+)/.exec(error)?.[1] ?? '0'), alarm }] : [];
      }),
    };
  }

  async members(deadline: number): Promise<ListedMember[]> {
    const { members } = await this.#call(this.etcd.cluster.memberList({ linearizable: false }, { deadline }));
    return members.map((member) => ({
      id: hexId(member.ID),
      name: member.name,
      learner: member.isLearner,
      peerUrls: member.peerURLs,
      clientUrls: member.clientURLs,
    }));
  }

  /** Succeeds only if a majority confirms the leader just now. */
  async linearizableRead(deadline: number): Promise<void> {
    await this.#call(this.etcd.kv.range({ key: Buffer.from('health'), count_only: true }, { deadline }));
  }

  /** Two members agree if these do. Hashes from different compactions can't be compared. */
  async hashAt(revision: string): Promise<{ hash: string; compactedAt: string }> {
    // etcd3's own `hashKV` spells the method in a way that its gRPC client doesn't know.
    const { client } = this.etcd.maintenance as unknown as { client: ICallable<unknown> };
    const answer = await this.#call(
      client.exec<IHashKVResponse>('Maintenance', 'HashKV', { revision }, within(STALL_TIMEOUT_MS)),
    );
    return { hash: String(answer.hash), compactedAt: answer.compact_revision };
  }

  /** Only the leader accepts this. */
  async moveLeader(toId: string): Promise<void> {
    await this.#auditCall(`move-leader ${toId}`);
    await this.#call(
      this.etcd.maintenance.moveLeader({ targetID: decimalId(toId) }, within(CHANGE_TIMEOUT_MS)),
    );
  }

  async remove(id: string): Promise<void> {
    await this.#auditCall(`member remove ${id}`, { disrupts: true });
    await this.#call(this.etcd.cluster.memberRemove({ ID: decimalId(id) }, within(CHANGE_TIMEOUT_MS)));
  }

  async promote(id: string): Promise<void> {
    await this.#auditCall(`member promote ${id}`);
    await this.#call(this.etcd.cluster.memberPromote({ ID: decimalId(id) }, within(CHANGE_TIMEOUT_MS)));
  }

  /** Drops all history before this revision. */
  async compact(revision: string): Promise<void> {
    await this.#auditCall(`compact ${revision}`);
    await this.#call(this.etcd.kv.compact({ revision, physical: true }, within(LONG_TIMEOUT_MS)));
  }

  /** The member serves nothing until this returns. */
  async defragment(): Promise<void> {
    await this.#auditCall('defrag', { disrupts: true });
    await this.#call(this.etcd.maintenance.defragment(within(LONG_TIMEOUT_MS)));
  }

  async disarmNoSpace(memberId: string): Promise<void> {
    await this.#auditCall(`alarm disarm ${memberId}`);
    const request = { action: 'Deactivate', alarm: 'Nospace', memberID: decimalId(memberId) } as const;
    await this.#call(this.etcd.maintenance.alarm(request, within(CHANGE_TIMEOUT_MS)));
  }

  /** The database and then its hash, at the pace of the reader. */
  async *snapshot(signal: AbortSignal): AsyncGenerator<Buffer> {
    await this.#auditCall('snapshot save', { changes: false });
    // etcd3's own type hides that this is a Node stream.
    const stream = (await this.etcd.maintenance.snapshot(within(LONG_TIMEOUT_MS))) as unknown as Readable & {
      cancel(): void;
    };
    const cancel = (): void => stream.cancel();
    const stall = setTimeout(cancel, STALL_TIMEOUT_MS);
    signal.addEventListener('abort', cancel);
    try {
      for await (const { blob } of stream) {
        stall.refresh();
        yield blob;
      }
    } catch (error) {
      throw translate(error);
    } finally {
      clearTimeout(stall);
      signal.removeEventListener('abort', cancel);
      stream.on('error', () => undefined).cancel();
    }
  }

  close(): void {
    this.etcd.close();
    this.tunnel.close();
  }

  #auditCall(command: string, effect: Partial<Pick<RemoteCall, 'changes' | 'disrupts'>> = {}): Promise<void> {
    return auditCall({ system: 'etcd', ...this.origin, command, changes: true, ...effect });
  }

  async #call<T>(call: Promise<T>): Promise<T> {
    try {
      return await call;
    } catch (error) {
      throw this.tunnel.lastError ?? translate(error);
    }
  }
}

function within(ms: number): { deadline: number } {
  return { deadline: Date.now() + ms };
}

function translate(error: unknown): Error {
  const message = messageOf(error);
  if (/DEADLINE_EXCEEDED/.test(message)) return new Unreachable('no answer in time');
  const reason = message.replace(/^\d+ [A-Z_]+: /, '').replace(/\.? Resolution note:.*/s, '');
  return NO_ANSWER.test(message) ? new Unreachable(reason) : new Failure(reason);
}
