import { basename } from 'node:path/posix';
import { lastLines } from '../common/format.ts';
import type { SshClient } from '../ssh/client.ts';
import { parseFields, type Script, sh } from '../ssh/shell.ts';

/** A guest as its physical host sees it. */
export interface MicrovmState {
  /** The runner for the next start. */
  current?: string;
  /** The runner that is running. Absent once stopped, since the link itself can be left over. */
  booted?: string;
  /** `ActiveState/SubState` of `microvm@<guest>`. */
  unit: string;
  isRunning: boolean;
  isStopped: boolean;
  /** systemd is in the middle of starting or stopping it. */
  hasJob: boolean;
  invocationId: string;
}

const unitOf = (guest: string): string => `microvm@${guest}.service`;
const folderOf = (host: SshClient, guest: string): string => `${host.paths.microvms}/${guest}`;

export async function readMicrovm(host: SshClient, guest: string): Promise<MicrovmState> {
  const folder = folderOf(host, guest);
  const fields = parseFields(
    await host.output(
      `Reading ${guest}'s state`,
      sh`
        systemctl show ${unitOf(guest)} --property=ActiveState,SubState,InvocationID,Job || exit
        echo "Current=$(readlink ${folder}/current)"
        echo "Booted=$(readlink ${folder}/booted)"`,
    ),
  );
  const isStopped = fields.ActiveState === 'inactive' || fields.ActiveState === 'failed';
  const unit = `${fields.ActiveState}/${fields.SubState}`;
  return {
    current: fields.Current || undefined,
    booted: (!isStopped && fields.Booted) || undefined,
    unit,
    isRunning: unit === 'active/running',
    isStopped,
    hasJob: Boolean(fields.Job),
    invocationId: fields.InvocationID ?? '',
  };
}

/** The runner that the host's next boot or activation would point `current` at, if it would. */
export async function readBakedRunner(host: SshClient, guest: string): Promise<string | undefined> {
  const { stdout } = await host.run(sh`
    unit=$(systemctl cat ${`install-microvm-${guest}.service`}) || exit
    # With updateFlake, the unit only runs while the guest's folder is missing.
    case $unit in *'ConditionPathExists=!'*) exit;; esac
    cat "$(printf '%s\n' "$unit" | sed -n 's/^ExecStart=\([^ ]*\).*/\1/p' | tail -n 1)"`);
  return /^\s*ln -sTf (\S+) current$/m.exec(stdout)?.[1];
}

/** Which of these disk images the guest's folder lacks. Their contents are never opened. */
export async function missingImages(host: SshClient, guest: string, images: string[]): Promise<string[]> {
  const paths = images.map((image) => (image.startsWith('/') ? image : `${folderOf(host, guest)}/${image}`));
  const missing = await host.output(
    'Listing disk images',
    sh`for image in ${paths}; do [ -e "$image" ] || echo "$image"; done`,
  );
  return missing
    .split('\n')
    .filter(Boolean)
    .map((path) => basename(path));
}

export async function readUnitLog(host: SshClient, guest: string, lines: number): Promise<string> {
  const log = await host.output(
    'Reading the journal',
    sh`journalctl --unit=${unitOf(guest)} --lines=${lines} --no-pager --output=cat`,
  );
  return lastLines(log, lines);
}

const rootsOf = (host: SshClient, guest: string): string => `${host.paths.gcRoots}/slipway/${guest}`;

/** The runners that have a GC root, the latest deployed first. */
export async function readRootedRunners(host: SshClient, guest: string): Promise<string[]> {
  const roots = rootsOf(host, guest);
  const found = await host.output(
    'Listing GC roots',
    sh`[ ! -d ${roots} ] || find ${roots} -type l -printf '%T@ %l\n'`,
  );
  return [...found.matchAll(/^([\d.]+) (.+)$/gm)]
    .sort(([, a], [, b]) => Number(b) - Number(a))
    .map(([, , runner = '']) => runner);
}

/**
 * Keeps these runners from the garbage collector. Of the guest's other roots, only those of the `good` ones stay, or
 * all if those are unknown. A deploy makes its roots anew and nothing else does, so their ages give the order of deploys.
 */
export function rootRunners(
  host: SshClient,
  guest: string,
  runners: string[],
  { good, isDeploy }: { good?: string[]; isDeploy: boolean },
): Script {
  const roots = rootsOf(host, guest);
  const folder = folderOf(host, guest);
  const add = sh`
    mkdir -p ${roots}
    cd ${roots}
    for runner in ${runners}; do
      root=$(basename "$runner")
      if ${String(isDeploy)} || [ "$(readlink "./$root")" != "$runner" ]; then ln -sfT "$runner" "$root"; fi
      nix-store --check-validity "$runner"
    done`;
  if (!good) return add;
  return sh`${add}
    for root in *; do
      for kept in ${[...runners, ...good]} "$(readlink ${folder}/current)" "$(readlink ${folder}/booted)"; do
        [ "$(readlink "./$root")" != "$kept" ] || continue 2
      done
      rm -f "./$root"
    done`;
}

/** Whether the system that a guest has booted has a unit of k3s or RKE2. */
export async function runsKubernetes(host: SshClient, guest: string): Promise<boolean> {
  const units = `${folderOf(host, guest)}/booted/share/microvm/system/etc/systemd/system`;
  const script = sh`for unit in k3s rke2-server rke2-agent; do [ ! -e ${units}/$unit.service ] || echo "$unit"; done`;
  return (await host.output(`Reading ${guest}'s system`, script)) !== '';
}

/**
 * Always `restart`: after `stop` and `start`, systemd leaves `booted` stale. `reset-failed` comes first, since
 * a crash loop uses up the start limit.
 */
export function swapAndRestart(host: SshClient, guest: string, runner: string, owner: string): Script {
  const folder = folderOf(host, guest);
  return sh`
    nix-store --check-validity ${runner}
    case $(systemctl show ${`install-microvm-${guest}.service`} --property=ActiveState) in
      *=inactive | *=failed) ;;
      *) echo "install-microvm-"${guest}" is running, and would undo the swap"; exit 1;;
    esac
    if [ ! -d ${folder} ]; then mkdir -p ${folder}; chown ${owner} ${folder}; fi
    ${pointCurrentAt(host, guest, runner)}
    systemctl reset-failed ${`microvm*@${guest}.service`}
    systemctl restart ${unitOf(guest)}`;
}

/** One rename, so `current` is never missing. */
export function pointCurrentAt(host: SshClient, guest: string, runner: string): Script {
  const folder = folderOf(host, guest);
  return sh`ln -sfT ${runner} ${folder}/current.slipway; mv -T ${folder}/current.slipway ${folder}/current`;
}

/** Undoes a first install. The folder stays, since the guest may have made its disks there. */
export function stopAndUninstall(host: SshClient, guest: string): Script {
  return sh`${stopMicrovm(guest)}; rm -f ${folderOf(host, guest)}/current`;
}

/** On the host, because `Restart=always` revives a guest that is powered off from inside. */
export function stopMicrovm(guest: string): Script {
  return sh`systemctl stop ${unitOf(guest)}`;
}

/** The guests that the host starts when it boots. */
export async function readAutostart(host: SshClient): Promise<string[]> {
  const wants = await host.output(
    'Reading microvms.target',
    sh`systemctl show microvms.target --property=Wants`,
  );
  return [...wants.matchAll(/(?<![\w-])microvm@(\S+)\.service/g)].map(([, guest = '']) => guest);
}
