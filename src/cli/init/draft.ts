import { homedir } from 'node:os';
import { dirname, isAbsolute, join, relative, resolve } from 'node:path';
import { stringify } from 'yaml';
import { z } from 'zod';
import { messageOf, UsageError } from '../../common/errors.ts';
import { parseConfig, readValues } from '../../config/load.ts';
import { type Connections, connect } from '../../main.ts';

/** Config as it is written in the file, before any default. */
export type Keys = Record<string, unknown>;

const keys = z.record(z.string(), z.unknown());
const machines = z.record(z.string(), keys).default({});
const clusterShape = z.looseObject({ guests: machines, nodes: machines });
const baseShape = z.looseObject({
  discord: keys.optional(),
  ssh: keys.default({}),
  hosts: machines,
  clusters: z.record(z.string(), clusterShape).default({}),
});

export const definedIn = (given: Keys): Keys =>
  Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined));

const LOGIN_KEYS = ['address', 'user', 'port', 'identityFile', 'knownHosts', 'sudo', 'proxyJump', 'paths'];

function loginsOf(all: Record<string, Keys>, ...more: string[]): Record<string, Keys> {
  const login = (given: Keys): Keys =>
    Object.fromEntries([...LOGIN_KEYS, ...more].map((key) => [key, given[key]]));
  return Object.fromEntries(Object.entries(all).map(([name, given]) => [name, login(given)]));
}

/** The config as it grows. Everything is discovered through it, so what is written is what was seen to work. */
export class Draft {
  name = 'home';
  readonly top: Keys;
  readonly ssh: Keys;
  readonly hosts: Record<string, Keys>;
  readonly cluster: Keys & { guests: Record<string, Keys>; nodes: Record<string, Keys> };
  discord?: Keys;
  /** The base's cluster, if it has one. */
  readonly baseName?: string;
  /** A comment for a machine's line. */
  readonly notes = new Map<string, string>();
  readonly #opened: Connections[] = [];

  constructor(
    readonly file: string,
    /** Stands in for the state folder, which may be another user's to make. */
    readonly scratch: string,
    baseFile?: string,
  ) {
    const base = baseShape.safeParse(baseFile ? readValues(baseFile) : {});
    if (!base.success) throw new UsageError(`${baseFile}: ${z.prettifyError(base.error)}`);
    const { discord, ssh, hosts, clusters, ...top } = base.data;
    if (Object.keys(clusters).length > 1)
      throw new UsageError(`${baseFile}: init looks at one cluster, and this names several.`);
    [this.top, this.discord, this.ssh, this.hosts] = [top, discord, ssh, hosts];
    [this.baseName] = Object.keys(clusters);
    this.cluster = Object.values(clusters)[0] ?? { guests: {}, nodes: {} };
  }

  /** Short, and still right if the folder or the home is moved. */
  pathTo(typed: string): string {
    const path = typed.startsWith('~/') ? join(homedir(), typed.slice(1)) : resolve(typed);
    const within = (folder: string): string | undefined => {
      const rest = relative(folder, path);
      return rest.startsWith('..') || isAbsolute(rest) ? undefined : rest;
    };
    const [beside, atHome] = [within(dirname(resolve(this.file))), within(homedir())];
    if (beside) return /^([~$]|none$)/.test(beside) ? `./${beside}` : beside;
    return atHome ? `~/${atHome}` : path;
  }

  /** Connections for these machines alone. Discord and Redis play no part, so their secrets needn't be set. */
  open(hosts: Record<string, Keys>, nodes: Record<string, Keys> = {}): Connections {
    const { distribution, kubeconfig, context, flake, etcd } = this.cluster;
    const config = {
      stateDir: this.scratch,
      programs: this.top.programs,
      ssh: this.ssh,
      hosts: loginsOf(hosts),
      clusters: {
        [this.name]: {
          distribution,
          kubeconfig: kubeconfig ?? 'kubeconfig',
          context,
          flake: flake && { ...flake, builders: undefined },
          etcd: etcd && { ...etcd, snapshots: undefined },
          nodes: loginsOf(nodes, 'role', 'etcdAddress', 'apiAddress'),
        },
      },
    };
    const loaded = this.check(stringify(config));
    const connections = connect({ ...loaded, errorAt: (_, message) => new UsageError(message) });
    this.#opened.push(connections);
    return connections;
  }

  /** The file does not exist yet, so its line numbers would only mislead. */
  check(text: string): ReturnType<typeof parseConfig> {
    try {
      return parseConfig(text, this.file);
    } catch (error) {
      throw new UsageError(messageOf(error).replace(/^.*?:\d+: /gm, ''));
    }
  }

  close(): void {
    for (const connections of this.#opened) connections.close();
  }
}
