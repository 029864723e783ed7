import type { SshClient } from '../ssh/client.ts';
import { sh } from '../ssh/shell.ts';
import { configDir, dataDir, type Program } from './distribution.ts';

// What is in the data folder of k3s or RKE2 that the program did not put there, or could not make again.

/** The folders to look into, each with the entries that are the program's own. */
const PROGRAMS_OWN: Record<string, RegExp | undefined> = {
  '': /^(agent|server|data|storage|bin|force-restart)$/,
  'storage/': undefined,
  'server/': /^(db|tls|cred|etc|manifests|static|(agent-|node-)?token|kine\.sock)$/,
  'server/db/': /^(etcd|etcd-tmp|snapshots|\.metadata|reset-flag|state\.db-(shm|wal))$/,
  'server/db/snapshots/': undefined,
  'server/manifests/':
    /^((ccm|coredns|local-storage|rolebindings|runtimes|traefik)\.yaml|metrics-server|(rke2|rancher-vsphere|harvester)-.*(?<!-config)\.yaml|.*\.skip)$/,
  'agent/images/': /-image\.txt$/,
};

export interface Entry {
  kind: 'volume' | 'snapshot' | 'other';
  path: string;
}

export function entryAt(root: string, relative: string): Entry | undefined {
  const cut = relative.lastIndexOf('/') + 1;
  const [folder, name] = [relative.slice(0, cut), relative.slice(cut)];
  if (name === 'lost+found' || PROGRAMS_OWN[folder]?.test(name)) return undefined;
  const kind = folder === 'storage/' ? 'volume' : folder.endsWith('snapshots/') ? 'snapshot' : 'other';
  return { kind, path: `${root}/${relative}` };
}

export async function readEntries(machine: SshClient, root: string): Promise<Entry[]> {
  const output = await machine.output(
    'Looking into the data folder',
    sh`
      [ -d ${root} ] || exit 0
      cd ${root} || exit
      for folder in ${Object.keys(PROGRAMS_OWN)}; do
        for path in "$folder"*; do if [ -e "$path" ]; then printf '%s\0' "$path"; fi; done
      done`,
  );
  return output.split('\0').flatMap((relative) => (relative && entryAt(root, relative)) || []);
}

/** The uninstaller deletes these too. They hold what the kubelet and the CNI can make again. */
const RUNTIME_FOLDERS = {
  k3s: ['/var/lib/kubelet/', '/var/lib/cni/'],
  rke2: ['/var/lib/kubelet/', '/var/lib/cni/', '/opt/cni/bin/', '/var/log/pods/', '/var/log/containers/'],
};

export const isRuntimeState = (program: Program, realPath: string): boolean =>
  RUNTIME_FOLDERS[program].some((folder) => `${realPath}/`.startsWith(folder));

/** The folders that the uninstaller deletes. It knows nothing of a `data-dir` setting, and leaves such a folder. */
export function erasedFolders(machine: SshClient, program: Program, hasCustomDataDir: boolean): string[] {
  return [...(hasCustomDataDir ? [] : [dataDir(machine, program)]), configDir(machine, program)];
}

export interface Whereabouts {
  /** With every link followed. */
  realPath: string;
  /** It exists, and is not an empty folder. */
  hasData: boolean;
  /** Deleting a folder follows no link, not even if the folder itself is one, so this goes by the real path. */
  isWithin: boolean;
}

/** Where each path leads, and whether deleting `folders` would take it along. */
export async function locateData(
  machine: SshClient,
  paths: string[],
  folders: string[] = [],
): Promise<Map<string, Whereabouts>> {
  if (paths.length === 0) return new Map();
  const output = await machine.output(
    'Looking for local data',
    sh`
      for folder in ${folders}; do printf '%s/%s/\0' "$(readlink -f "$(dirname "$folder")" || dirname "$folder")" "$(basename "$folder")"; done
      for path in ${paths}; do
        printf '%s\0%s\0' "$(readlink -f "$path" || echo "$path")" "$([ ! -e "$path" ] || ls -A "$path" | head -n 1)"
      done`,
  );
  const answers = output.split('\0');
  const roots = answers.splice(0, folders.length);
  return new Map(
    paths.map((path, index) => {
      const [realPath = path, content] = answers.slice(2 * index);
      const isWithin = roots.some((root) => `${realPath}/`.startsWith(root));
      return [path, { realPath, hasData: Boolean(content), isWithin }];
    }),
  );
}
