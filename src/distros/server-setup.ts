import { dirname } from 'node:path/posix';
import { lastLines } from '../common/format.ts';
import type { SshClient } from '../ssh/client.ts';
import { parseFields, type Script, sh } from '../ssh/shell.ts';
import { dataDir, type Program, unitDir } from './distribution.ts';
import { environmentFilesOf } from './local-config.ts';
import { eachUnit, endContainers, type Install } from './node-install.ts';

// Turning the k3s or RKE2 on a machine into a server.

const STATE_FOLDERS = ['agent', 'server/db', 'server/tls', 'server/cred', 'server/manifests'];

export const serverUnitOf = (program: Program): string => (program === 'k3s' ? 'k3s' : 'rke2-server');

export const asideFolder = (machine: SshClient, program: Program, runId: string): string =>
  `${dataDir(machine, program)}/slipway-aside-${runId}`;

export interface Traces {
  /** Under the data folder. Every agent has `agent`, so that counts only beside what a server leaves. */
  leftovers: string[];
  /** The etcd member whose data is on its disk. */
  memberName?: string;
}

export async function readTraces(machine: SshClient, program: Program): Promise<Traces> {
  const data = dataDir(machine, program);
  const found = parseFields(
    await machine.output(
      'Looking for an earlier life as a server',
      sh`
        printf Folders=; for folder in ${STATE_FOLDERS}; do [ ! -e ${data}/"$folder" ] || printf '%s ' "$folder"; done; echo
        echo "Member=$(cat ${data}/server/db/etcd/name 2> /dev/null)"
        echo "Manifest=$(find ${data}/server/manifests/ -type f ! -name '*.skip' 2> /dev/null | head -n 1)"`,
    ),
  );
  const folders = found.Folders?.split(' ').filter(Boolean) ?? [];
  // NixOS links the flake's manifests into that folder, so links alone are no trace.
  const wasServer =
    found.Manifest || folders.some((folder) => !['agent', 'server/manifests'].includes(folder));
  return { leftovers: wasServer ? folders : [], memberName: found.Member || undefined };
}

/** Its containers outlive its unit. On RKE2 an old etcd may be among them. */
export function stopEverything(machine: SshClient, program: Program, install: Install): Script {
  return sh`${eachUnit('stop', install)}
    ${endContainers(program, install, dataDir(machine, program))}`;
}

/**
 * A rename within the data folder, so it needs no space. The owner's image archives and containerd templates belong
 * to no cluster, and the node may not start without them, so they stay.
 */
export function setAside(machine: SshClient, program: Program, runId: string): Script {
  const [data, aside] = [dataDir(machine, program), asideFolder(machine, program, runId)];
  return sh`
    mkdir -p ${aside}/server
    chmod 700 ${aside}
    cd ${data}
    for folder in ${STATE_FOLDERS}; do [ ! -e "$folder" ] || mv -T "$folder" ${aside}/"$folder"; done
    cd ${aside}
    for file in agent/images/* agent/etc/containerd/*.tmpl; do
      [ -e "$file" ] || continue
      (umask 077; mkdir -p ${data}/"$(dirname "$file")")
      mv "$file" ${data}/"$file"
    done`;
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

/**
 * Gives the server's unit the variables of the agent's, such as a proxy, without the stale ones. The files as they
 * were are kept in the run's folder, and a second try starts from those.
 */
export function carryEnvironment(
  machine: SshClient,
  program: Program,
  from: string,
  stale: string[],
  runId: string,
): Script {
  const kept = `${asideFolder(machine, program, runId)}/service`;
  const sources = environmentFilesOf(machine, program, from);
  return environmentFilesOf(machine, program, serverUnitOf(program)).reduce(
    (before, target, index) => sh`${before}
      carry ${index} ${target} ${sources[index] ?? target}`,
    sh`
      carry() {
        [ -s "$2" ] || [ -s "$3" ] || return 0
        (umask 077; mkdir -p ${kept})
        old=${kept}/environment-$1
        [ -e "$old" ] || (umask 077; { cat "$2"; echo; [ "$2" = "$3" ] || cat "$3"; } 2> /dev/null > "$old" || true)
        (umask 077; grep -Ev ${`^[[:space:]]*(${stale.join('|')})=`} "$old" > "$2" || [ $? = 1 ])
      }`,
  );
}

/** The agent's unit must go altogether: beside any other k3s unit, the uninstaller does nothing. */
export function switchK3sService(machine: SshClient, runId: string): Script {
  const aside = asideFolder(machine, 'k3s', runId);
  return sh`
    mkdir -p ${aside}/service
    chmod 700 ${aside}
    cd ${unitDir(machine)}
    for file in k3s.service k3s-agent.service; do
      [ ! -e "$file" ] || [ -e ${aside}/service/"$file" ] || cp -p "$file" ${aside}/service/
    done
    if [ -e k3s-agent.service ]; then systemctl disable k3s-agent.service; fi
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

export function switchRke2Service(machine: SshClient, { units }: Install): Script {
  const agents = units.filter(({ name }) => name === 'rke2-agent').map(({ name }) => `${name}.service`);
  return sh`
    for unit in ${agents}; do systemctl disable "$unit"; done
    (cd ${unitDir(machine)} 2> /dev/null || exit 0
      if [ -d rke2-agent.service.d ] && [ ! -e rke2-server.service.d ]; then cp -pR rke2-agent.service.d rke2-server.service.d; fi)
    systemctl daemon-reload
    systemctl enable rke2-server.service`;
}

const holdOf = (machine: SshClient, program: Program): string =>
  `${machine.paths.run}/systemd/system/${serverUnitOf(program)}.service.d/slipway-hold.conf`;

/** Keeps the server's unit from starting until the next boot. NixOS's own units outrank a mask, but take a drop-in. */
export function holdServer(machine: SshClient, program: Program): Script {
  const file = holdOf(machine, program);
  return sh`mkdir -p ${dirname(file)}; printf '[Unit]\nConditionPathExists=!%s\n' ${file} > ${file}; systemctl daemon-reload`;
}

/**
 * Without waiting, since a server's start only ends once it has joined. On NixOS the flake's manifests and images
 * are links that may have been moved aside.
 */
export function releaseAndStart(machine: SshClient, program: Program, units: string[]): Script {
  return sh`
    rm -f ${holdOf(machine, program)}
    if [ -e ${machine.paths.etc}/NIXOS ]; then systemd-tmpfiles --create --prefix=${dataDir(machine, program)} || true; fi
    systemctl daemon-reload
    for unit in ${units}; do systemctl start --no-block "$unit.service"; done`;
}

export async function readServerLog(machine: SshClient, program: Program, lines: number): Promise<string> {
  const script = sh`journalctl --unit=${serverUnitOf(program)}.service --lines=${lines} --no-pager --output=cat`;
  return lastLines(await machine.output('Reading the journal', script), lines);
}
