import { dirname } from 'node:path/posix';
import { stringify } from 'yaml';
import { SECOND } from '../common/time.ts';
import type { SshClient } from '../ssh/client.ts';
import { parseFields, type Script, sh } from '../ssh/shell.ts';
import { dataDir, type Program } from './distribution.ts';
import { eachUnit, endContainers, type Install } from './node-install.ts';
import { asideFolder, serverUnitOf } from './server-setup.ts';
import { type UnitStart, withoutJoinUrl } from './unit-start.ts';

// The scripts of a cluster reset, and of joining the other servers to what it leaves.

/** One run's work on one server. */
export interface Worksite {
  machine: SshClient;
  program: Program;
  runId: string;
}

/** A script that holds secrets goes in on standard input, which no journal and no process list shows. */
export interface SecretScript {
  script: Script;
  input: string;
}

const RESET_DONE = 'Managed etcd cluster membership has been reset';
export const RESET_OVERDUE = 124;

/** What a reset changes, under `server`. */
const CHANGED = ['db/etcd', 'tls', 'cred', 'token'];

const serverDir = ({ machine, program }: Worksite): string => `${dataDir(machine, program)}/server`;
const asideOf = ({ machine, program, runId }: Worksite): string => asideFolder(machine, program, runId);

export const stagedSnapshot = (site: Worksite): string => `${asideOf(site)}/snapshot.db`;

type Mark = 'kept' | 'reset' | 'cleared' | 'joining';
const mark = (site: Worksite, name: Mark): string => `${asideOf(site)}/.${name}`;

/** Whether this run has got that far on this server, in any of its attempts. */
export async function hasReached(site: Worksite, name: Mark): Promise<boolean> {
  return (
    (await site.machine.output('Reading a marker', sh`if [ -e ${mark(site, name)} ]; then echo yes; fi`)) !==
    ''
  );
}

export interface EtcdData {
  memberName: string;
  /** When its log was last written to, by the server's clock. */
  wroteAt: number;
}

export async function readEtcdData(machine: SshClient, program: Program): Promise<EtcdData | undefined> {
  const folder = `${dataDir(machine, program)}/server/db/etcd`;
  const output = await machine.output(
    "Looking for etcd's data",
    sh`
      echo "Name=$(cat ${folder}/name 2> /dev/null)"
      for file in ${folder}/member/wal/*.wal; do [ ! -f "$file" ] || echo "Wrote=$(date -r "$file" +%s)"; done`,
  );
  const { Name = '', Wrote } = parseFields(output);
  return Wrote ? { memberName: Name, wroteAt: Number(Wrote) * SECOND } : undefined;
}

/** k3s's etcd ends with its unit, and its pods run on. RKE2's etcd is a container, and ends only with the rest. */
const endEtcd = ({ machine, program }: Worksite, install: Install): Script =>
  program === 'rke2'
    ? sh`{ ${endContainers(program, install, dataDir(machine, program))}; } > /dev/null 2>&1`
    : sh``;

export const stopServer = (site: Worksite, install: Install): Script => sh`${eachUnit('stop', install)}
  ${endEtcd(site, install)}`;

/** Without waiting, since a server's start only ends once it has quorum. */
export const startUnits = (units: string[]): Script =>
  sh`for unit in ${units}; do systemctl start --no-block "$unit.service"; done`;

/** The server's own unit, and whichever others ran beside it. */
export const unitsToStart = (program: Program, { units }: Install): string[] => [
  ...new Set([serverUnitOf(program), ...units.filter(({ isActive }) => isActive).map(({ name }) => name)]),
];

/** A copy, so that there is no moment at which a reboot would find the server without data. */
export function keepData(site: Worksite): Script {
  const kept = `${asideOf(site)}/server`;
  return sh`
    [ ! -e ${mark(site, 'kept')} ] || exit 0
    rm -rf ${kept}
    (umask 077; mkdir -p ${kept}/db)
    for part in ${CHANGED}; do
      [ -e ${serverDir(site)}/"$part" ] || continue
      cp -a ${serverDir(site)}/"$part" ${kept}/"$part" || { rm -rf ${kept}; exit 1; }
    done
    sync -f ${kept}
    : > ${mark(site, 'kept')}`;
}

/** What the failed reset left goes to `failed`. The copy stays where it is. */
export function putDataBack(site: Worksite): Script {
  const [server, aside] = [serverDir(site), asideOf(site)];
  return sh`
    [ -e ${mark(site, 'kept')} ] || exit 0
    rm -rf ${aside}/failed ${mark(site, 'reset')}
    mkdir -p ${aside}/failed/db ${server}/db
    for part in ${CHANGED}; do
      [ ! -e ${server}/"$part" ] || mv -T ${server}/"$part" ${aside}/failed/"$part"
      [ ! -e ${aside}/server/"$part" ] || cp -a ${aside}/server/"$part" ${server}/"$part"
    done
    rm -f ${server}/db/reset-flag`;
}

/** An argument beats the config files and the environment, so an empty one clears a join URL from anywhere. */
export function resetCommand({ argv }: Pick<UnitStart, 'argv'>, snapshot?: string): string[] {
  const restore = snapshot ? [`--cluster-reset-restore-path=${snapshot}`, '--etcd-s3=false'] : [];
  return [...withoutJoinUrl(argv), '--server=', '--cluster-reset', ...restore];
}

/**
 * Exits 0 only if the program said that it has reset. It has no deadline of its own, and some releases hang after their
 * success. With no data and no snapshot it would found an empty cluster.
 */
export function resetCluster(
  site: Worksite,
  install: Install,
  start: UnitStart,
  { restores, token, timeoutMs }: { restores: boolean; token?: string; timeoutMs: number },
): SecretScript {
  const log = `${asideOf(site)}/reset.log`;
  const variable = `${site.program.toUpperCase()}_TOKEN`;
  // A restore asks for the token itself, and takes no token-file for it.
  const env = Object.entries({ ...start.env, ...(token && { [variable]: token }) }).map((pair) =>
    pair.join('='),
  );
  const command = resetCommand(start, restores ? stagedSnapshot(site) : undefined);
  const needs = restores ? stagedSnapshot(site) : `${serverDir(site)}/db/etcd/member/wal`;
  return {
    input: sh`
      timeout=$(command -v timeout)
      for variable in ${env}; do export "$variable"; done
      exec "$timeout" -k 10 ${Math.ceil(timeoutMs / SECOND)} ${command} < /dev/null`.text,
    script: sh`
      [ -e ${needs} ] || { echo ${`${needs} is missing`}; exit 1; }
      rm -f ${serverDir(site)}/db/reset-flag
      code=0
      sh -s > ${log} 2>&1 || code=$?
      ${endEtcd(site, install)}
      if grep -qF ${RESET_DONE} ${log}; then : > ${mark(site, 'reset')}; exit 0; fi
      tail -n 20 ${log}
      case $code in 0) exit 1;; 137) exit ${RESET_OVERDUE};; *) exit $code;; esac`,
  };
}

export const joinUrlOf = (program: Program, host: string): string =>
  `https://${host}:${program === 'k3s' ? 6443 : 9345}`;

function joinFiles(
  { machine }: Worksite,
  { unit, configFile }: UnitStart,
): Record<'unit' | 'env' | 'config', string> {
  const folder = `${machine.paths.run}/systemd/system/${unit}.service.d`;
  return {
    unit: `${folder}/slipway-join.conf`,
    env: `${folder}/slipway-join.env`,
    config: `${configFile}.d/zz-slipway-join.yaml`,
  };
}

/**
 * With neither data nor a join URL a first server founds a second cluster, so the URL is in place before the data
 * goes. The unit's drop-in beats every other URL, and works on NixOS. The config's outlasts a reboot, where it can be
 * written. The server's own snapshots stay.
 */
export function rejoinServer(
  site: Worksite,
  install: Install,
  start: UnitStart,
  { url, token }: { url: string; token: string },
): SecretScript {
  const files = joinFiles(site, start);
  const kept = `${asideOf(site)}/server/db`;
  const write = (path: string, lines: string[]): Script =>
    sh`mkdir -p ${dirname(path)} && (umask 077; printf '%s\n' ${lines} > ${path})`;
  const command = [...withoutJoinUrl(start.written), `--server=${url}`].join(' ');
  return {
    input: sh`
      ${write(files.env, [`${site.program.toUpperCase()}_TOKEN=${token}`])} || exit
      ${write(files.unit, ['[Service]', `EnvironmentFile=${files.env}`, 'ExecStart=', `ExecStart=${command}`])} || exit
      ${write(files.config, [stringify({ server: url, token })])} || true`.text,
    script: sh`
      sh -s
      systemctl daemon-reload
      ${stopServer(site, install)}
      if [ ! -e ${mark(site, 'cleared')} ]; then
        (umask 077; mkdir -p ${kept})
        for entry in ${serverDir(site)}/db/*; do
          [ ! -e "$entry" ] || [ "$entry" = ${serverDir(site)}/db/snapshots ] || mv "$entry" ${kept}/
        done
        : > ${mark(site, 'cleared')}
      fi
      ${startUnits(unitsToStart(site.program, install))}
      : > ${mark(site, 'joining')}`,
  };
}

/** Once it has data, that beats any URL. */
export const forgetJoinUrl = (site: Worksite, start: UnitStart): Script =>
  sh`rm -f ${Object.values(joinFiles(site, start))}; systemctl daemon-reload`;
