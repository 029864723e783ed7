import { stringify } from 'yaml';
import type { SshClient } from '../../../src/ssh/client.ts';
import type { Cluster } from '../../world.ts';

export interface Prepared {
  /** Of the file in /oem, which the host carries out at each boot. */
  contents: string;
  /** What it does, for the plan. */
  effect: string;
  warnings?: string[];
}

export interface Fix {
  title: string;
  /** The CloudInit's name. */
  resource: string;
  filename: string;
  isForServers?: boolean;
  /** Its values come from the config and the cluster. `hosts` are those that answer. */
  prepare(cluster: Cluster, hosts: SshClient[]): Promise<Prepared>;
  /** Nothing if there is nothing on that host to go by. */
  isInEffect(host: SshClient, cluster: Cluster): Promise<boolean | undefined>;
  /** Warnings for the plan of a removal. */
  ifRemoved?(hosts: SshClient[]): Promise<string[]>;
  /** Refuses if Slipway needs something of the file's present contents. `after` is absent in a removal. */
  requireReplaceable?(hosts: SshClient[], before: string, after?: string): void;
  /** Files under /etc that outlast a reboot, and so must be deleted with it. */
  persistentFiles?: string[];
}

/** Early in the boot, before modules load and RKE2 starts. */
export function writingFiles(name: string, files: Record<string, string>, permissions = 0o644): string {
  const entries = Object.entries(files).map(([path, content]) => ({
    path,
    permissions,
    owner: 0,
    group: 0,
    content,
  }));
  return stringify({ stages: { initramfs: [{ name, files: entries }] } }, { lineWidth: 0 });
}
