import { dirname } from 'node:path/posix';
import { stringify } from 'yaml';
import { lastLines } from '../common/format.ts';
import type { SshClient } from '../ssh/client.ts';
import { parseFields, type Script, sh } from '../ssh/shell.ts';
import { dataDir, type Program } from './distribution.ts';
import type { Install } from './node-install.ts';
import type { Settings } from './server-flags.ts';

// Turning the k3s or RKE2 on a machine into a server.

const STATE_FOLDERS = ['agent', 'server/db', 'server/tls'];

export const serverUnitOf = (program: Program): string => (program === 'k3s' ? 'k3s' : 'rke2-server');

export const asideFolder = (machine: SshClient, program: Program, runId: string): string =>
  `${dataDir(machine, program)}/slipway-aside-${runId}`;

const configDir = (machine: SshClient, program: Program): string => `${machine.paths.etc}/rancher/${program}`;
const unitDir = (machine: SshClient): string => `${machine.paths.etc}/systemd/system`;

export interface Traces {
  /** Under the data folder. Every agent has `agent`, so that counts only beside a server's folders. */
  leftovers: string[];
  /** The etcd member whose data is on its disk. */
  memberName?: string;
  /** A config key that would make a server start a cluster of its own, whichever server it is told to join. */
  foundingKey?: string;
}

export async function readTraces(machine: SshClient, program: Program): Promise<Traces> {
  const [data, config] = [dataDir(machine, program), configDir(machine, program)];
  const found = parseFields(
    await machine.output(
      'Looking for an earlier life as a server',
      sh`
        printf Folders=; for folder in ${STATE_FOLDERS}; do [ ! -e ${data}/"$folder" ] || printf '%s ' "$folder"; done; echo
        echo "Member=$(cat ${data}/server/db/etcd/name 2> /dev/null)"
        cat ${config}/config.yaml ${config}/config.yaml.d/*.yaml 2> /dev/null |
          sed -nE 's/^(cluster-reset): *"?true.*/Key=\1/p; s/^(datastore-endpoint):.*/Key=\1/p'`,
    ),
  );
  const folders = found.Folders?.split(' ').filter(Boolean) ?? [];
  return {
    leftovers: folders.some((folder) => folder !== 'agent') ? folders : [],
    memberName: found.Member || undefined,
    foundingKey: found.Key,
  };
}

/** RKE2's static pods, an old etcd among them, outlive its unit. */
export function stopEverything(machine: SshClient, program: Program, { units }: Install): Script {
  const killers =
    program === 'rke2' ? machine.paths.scripts.map((folder) => `${folder}/rke2-killall.sh`) : [];
  return sh`
    for unit in ${units.map(({ name }) => `${name}.service`)}; do systemctl stop "$unit"; done
    for script in ${killers}; do if [ -x "$script" ]; then "$script" || true; break; fi; done`;
}

/** A rename within the data folder, so it needs no space, and the same in reverse undoes it. */
export function setAside(machine: SshClient, program: Program, runId: string): Script {
  const aside = asideFolder(machine, program, runId);
  return sh`
    mkdir -p ${aside}/server
    chmod 700 ${aside}
    cd ${dataDir(machine, program)}
    for folder in ${STATE_FOLDERS}; do [ ! -e "$folder" ] || mv -T "$folder" ${aside}/"$folder"; done`;
}

export async function readJoinToken(server: SshClient, program: Program): Promise<string> {
  return (
    await server.output('Reading the join token', sh`cat ${dataDir(server, program)}/server/token`)
  ).trim();
}

/** A drop-in that sorts last, so the machine's own config stays as it is. */
export function serverConfigFiles(
  machine: SshClient,
  program: Program,
  { url, token, settings }: { url: string; token: string; settings: Settings },
): Record<string, string> {
  const folder = configDir(machine, program);
  const joining = {
    server: url,
    'token-file': `${folder}/server-token`,
    ...(program === 'k3s' && { 'cluster-init': false }),
  };
  return {
    [joining['token-file']]: `${token}\n`,
    [`${folder}/config.yaml.d/zz-slipway-server.yaml`]: stringify({ ...settings, ...joining }),
  };
}

/** As it was before this run, so that a second try starts from the same text. */
export function readK3sUnit(machine: SshClient, unit: string, runId: string): Promise<string> {
  const kept = `${asideFolder(machine, 'k3s', runId)}/service/${unit}.service`;
  return machine.output(
    `Reading ${unit}.service`,
    sh`if [ -e ${kept} ]; then cat ${kept}; else cat ${unitDir(machine)}/${unit}.service; fi`,
  );
}

export const stagedK3sUnit = (machine: SshClient): string => `${unitDir(machine)}/k3s.slipway`;

/** The agent's unit must go altogether: beside any other k3s unit, the uninstaller does nothing. */
export function switchK3sService(machine: SshClient, from: string, runId: string): Script {
  const aside = asideFolder(machine, 'k3s', runId);
  return sh`
    mkdir -p ${aside}/service
    chmod 700 ${aside}
    cd ${unitDir(machine)}
    for file in k3s.service k3s.service.env k3s-agent.service k3s-agent.service.env; do
      [ ! -e "$file" ] || [ -e ${aside}/service/"$file" ] || cp -p "$file" ${aside}/service/
    done
    if [ -e k3s-agent.service ]; then systemctl disable k3s-agent.service; fi
    (umask 077; grep -Ev '^K3S_(URL|TOKEN|TOKEN_FILE|CLUSTER_INIT|CLUSTER_RESET)=' ${aside}/service/${from}.service.env > k3s.service.env || true)
    mv k3s.slipway k3s.service
    rm -f k3s-agent.service k3s-agent.service.env
    if [ -d k3s-agent.service.d ] && [ ! -e k3s.service.d ]; then mv k3s-agent.service.d k3s.service.d; fi
    for folder in ${machine.paths.scripts}; do
      [ -x "$folder/k3s-agent-uninstall.sh" ] || continue
      sed s/k3s-agent/k3s/g "$folder/k3s-agent-uninstall.sh" > "$folder/k3s-uninstall.sh"
      chmod 755 "$folder/k3s-uninstall.sh"
      mv "$folder/k3s-agent-uninstall.sh" ${aside}/service/
    done
    systemctl daemon-reload
    systemctl enable k3s.service`;
}

export function switchRke2Service({ units }: Install): Script {
  const agents = units.filter(({ name }) => name === 'rke2-agent').map(({ name }) => `${name}.service`);
  return sh`for unit in ${agents}; do systemctl disable "$unit"; done; systemctl enable rke2-server.service`;
}

const holdOf = (machine: SshClient, program: Program): string =>
  `${machine.paths.run}/systemd/system/${serverUnitOf(program)}.service.d/slipway-hold.conf`;

/** Keeps the server's unit from starting until the next boot. NixOS's own units outrank a mask, but take a drop-in. */
export function holdServer(machine: SshClient, program: Program): Script {
  const file = holdOf(machine, program);
  return sh`mkdir -p ${dirname(file)}; printf '[Unit]\nConditionPathExists=!%s\n' ${file} > ${file}; systemctl daemon-reload`;
}

/** Without waiting, since a server's start only ends once it has joined. */
export function releaseAndStart(machine: SshClient, program: Program, units: string[]): Script {
  return sh`
    rm -f ${holdOf(machine, program)}
    systemctl daemon-reload
    for unit in ${units}; do systemctl start --no-block "$unit.service"; done`;
}

export async function readServerLog(machine: SshClient, program: Program, lines: number): Promise<string> {
  const script = sh`journalctl --unit=${serverUnitOf(program)}.service --lines=${lines} --no-pager --output=cat`;
  return lastLines(await machine.output('Reading the journal', script), lines);
}
