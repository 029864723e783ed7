import { dirname } from 'node:path/posix';
import type { SshClient } from '../ssh/client.ts';
import { disruptive, parseFields, type Script, sh } from '../ssh/shell.ts';
import type { Program } from './distribution.ts';

/** k3s or RKE2 on a machine, as seen from inside it. */
export interface Install {
  machineId: string;
  bootId: string;
  isNixos: boolean;
  /** The units that exist, of those that run the distribution or would start it again. */
  units: { name: string; isActive: boolean; isEnabled: boolean }[];
  uninstaller?: string;
  /** The script that ends its containers. */
  killall?: string;
}

const UNITS: Record<Program, string[]> = {
  k3s: ['rancher-system-agent', 'k3s', 'k3s-agent'],
  rke2: ['rancher-system-agent', 'rke2-server', 'rke2-agent'],
};
const UNINSTALLERS: Record<Program, string[]> = {
  k3s: ['k3s-uninstall.sh', 'k3s-agent-uninstall.sh'],
  rke2: ['rke2-uninstall.sh'],
};
const CNI_INTERFACE =
  /^(cni0|flannel[.-].*|cali[0-9a-f]+|vxlan(-v6)?\.calico|cilium_(host|net|vxlan)|lxc[0-9a-f]+|lxc_health)$/;

export async function readInstall(machine: SshClient, program: Program): Promise<Install> {
  const { etc, bootId, scripts } = machine.paths;
  const candidates = scripts.flatMap((folder) => UNINSTALLERS[program].map((name) => `${folder}/${name}`));
  const killall = `${program}-killall.sh`;
  const output = await machine.output(
    `Looking at ${program}`,
    sh`
      set -e
      echo "MachineId=$(cat ${etc}/machine-id)"
      echo "BootId=$(cat ${bootId})"
      if [ -e ${etc}/NIXOS ]; then echo Nixos=yes; fi
      for script in ${candidates}; do if [ -x "$script" ]; then echo "Uninstaller=$script"; break; fi; done
      for script in ${scripts.map((folder) => `${folder}/${killall}`)} "$(command -v ${killall})"; do
        if [ -x "$script" ]; then echo "Killall=$script"; break; fi
      done
      for unit in ${UNITS[program]}; do
        printf '\0Name=%s\n' "$unit"
        systemctl show "$unit.service" --property=LoadState,ActiveState,UnitFileState
      done`,
  );
  const [own = {}, ...units] = output.split('\0').map(parseFields);
  return {
    machineId: own.MachineId ?? '',
    bootId: own.BootId ?? '',
    isNixos: own.Nixos === 'yes',
    uninstaller: own.Uninstaller,
    killall: own.Killall,
    units: units
      .filter(({ LoadState }) => LoadState === 'loaded')
      .map(({ Name = '', ActiveState = '', UnitFileState }) => ({
        name: Name,
        isActive: !['inactive', 'failed'].includes(ActiveState),
        isEnabled: UnitFileState === 'enabled',
      })),
  };
}

/** They outlive the unit, and RKE2's etcd is one of them. The socket tells them from Docker's. */
export async function hasContainers(machine: SshClient): Promise<boolean> {
  const output = await machine.output(
    'Looking for containers',
    sh`
      pgrep -f '[c]ontainerd-shim.* -address /run/k3s/containerd/' > /dev/null
      case $? in 0) echo yes;; 1) ;; *) exit 1;; esac`,
  );
  return output === 'yes\n';
}

/** What an uninstall should have removed and hasn't. Its exit code is no guide: a normal one can fail. */
export async function readLeftovers(machine: SshClient): Promise<string[]> {
  const output = await machine.output(
    'Looking for the kubelet and CNI interfaces',
    sh`
      pgrep -x 'kubelet|k3s|k3s-server|k3s-agent' > /dev/null
      case $? in 0) echo kubelet;; 1) ;; *) exit 1;; esac
      ip -o link show`,
  );
  const interfaces = [...output.matchAll(/^\d+: ([^:@]+)/gm)]
    .map(([, name = '']) => name)
    .filter((name) => CNI_INTERFACE.test(name));
  return [
    ...(output.startsWith('kubelet') ? ['the kubelet'] : []),
    ...((await hasContainers(machine)) ? ['containers'] : []),
    ...interfaces,
  ];
}

/** An address can come to mean another machine, so the script itself checks where it is. */
export function onlyOn(machine: SshClient, machineId: string, script: Script): Script {
  return sh`
    [ "$(cat ${machine.paths.etc}/machine-id)" = ${machineId} ] || { echo 'this is another machine than the plan named'; exit 1; }
    ${script}`;
}

export function eachUnit(verb: 'disable' | 'stop', { units }: Install): Script {
  const script = sh`for unit in ${units.map(({ name }) => `${name}.service`)}; do systemctl ${verb} "$unit"; done`;
  return verb === 'stop' ? disruptive(script) : script;
}

/** k3s's scripts leave Cilium's interfaces and rules behind, and they can cut the machine off the network. */
function removeCilium(program: Program): Script {
  if (program === 'rke2') return sh``;
  return sh`
    if ip -o link show | grep -q cilium_; then
      for link in cilium_host cilium_net cilium_vxlan; do ip link delete "$link" || true; done
      for tables in iptables ip6tables; do
        rules=$("$tables-save") && printf '%s\n' "$rules" | grep -iv cilium | "$tables-restore" || true
      done
    fi`;
}

/** The script finds the containers by the data folder. Its exit code is that of its last clean-up, and says nothing. */
export function endContainers(program: Program, { killall }: Install, dataDir: string): Script {
  if (!killall) return sh``;
  return disruptive(sh`${removeCilium(program)}
    env ${`${program.toUpperCase()}_DATA_DIR=${dataDir}`} ${killall} || true`);
}

export function uninstall(program: Program, uninstaller: string): Script {
  return disruptive(sh`${removeCilium(program)}
    ${uninstaller}`);
}

const noRestartFile = (machine: SshClient, unit: string): string =>
  `${machine.paths.run}/systemd/system/${unit}.service.d/slipway-no-restart.conf`;

/** The units have `Restart=always`, which disabling them does not change. */
export function forbidRestarts(machine: SshClient, { units }: Install): Script {
  const files = units.map(({ name }) => noRestartFile(machine, name));
  return sh`
    mkdir -p ${files.map((file) => dirname(file))}
    for file in ${files}; do printf '[Service]\nRestart=no\n' > "$file"; done
    systemctl daemon-reload`;
}

/** For units that have been stopped. */
export function allowRestarts(machine: SshClient, { units }: Install): Script {
  return sh`
    for file in ${units.map(({ name }) => noRestartFile(machine, name))}; do
      if [ -e "$file" ]; then rm "$file"; systemctl daemon-reload; fi
    done`;
}
