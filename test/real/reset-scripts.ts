import { existsSync } from 'node:fs';
import { expect } from 'vitest';
import { outputOf } from '../../src/common/program.ts';
import { readInstall } from '../../src/distros/node-install.ts';
import { forgetJoinUrl, keepData, rejoinServer, resetCluster, stopServer } from '../../src/distros/reset.ts';
import { readUnitStart } from '../../src/distros/unit-start.ts';
import { sh } from '../../src/ssh/shell.ts';
import { eventually } from './support.ts';

const UNIT = `[Service]
EnvironmentFile=-/etc/default/%N
EnvironmentFile=-/etc/systemd/system/k3s.service.env
KillMode=process
Restart=always
ExecStart=/usr/local/bin/k3s \\
    server \\
	'--cluster-init' \\
	'--node-label' 'note=two words, 100%%' \\
	--node-ip=\${ADDRESS} $MORE \\

`;

/** It notes how it was started. */
const PROGRAM = `#!/bin/sh
printf '%s\\n' "$K3S_TOKEN" "$@" > /run/k3s-start.new && mv /run/k3s-start.new /run/k3s-start
case "$*" in *--cluster-reset*) echo 'Managed etcd cluster membership has been reset' >&2;; *) exec sleep infinity;; esac
`;

const PATHS = {
  etc: '/etc',
  run: '/run',
  rancher: '/var/lib/rancher',
  scripts: ['/usr/local/bin'],
  bootId: '/proc/sys/kernel/random/boot_id',
};

/** Runs the scripts of a reset and a rejoin on a machine whose systemd is real, and whose k3s only notes its start. */
export async function playResetScripts(container) {
  const machine = {
    name: container.name,
    paths: PATHS,
    run: (script) => container.attempt(script),
    output: async (what, script) => outputOf(await container.attempt(script), what),
  };
  const site = { machine, program: 'k3s', runId: 'run' };
  const startedBy = async (script, input = '') => {
    await container.run(sh`rm -f /run/k3s-start`);
    await container.run(sh`printf %s ${input} | sh -ec ${script.text}`);
    return (await eventually('a start of k3s', () => container.run(sh`cat /run/k3s-start`))).split('\n');
  };
  await container.write('/usr/local/bin/k3s', PROGRAM, 0o755);
  await container.write('/etc/systemd/system/k3s.service', UNIT);
  await container.write(
    '/etc/systemd/system/k3s.service.env',
    `K3S_TOKEN='old token'\nADDRESS=192.0.2.1\nMORE="--server https://dead:6443"\n`,
  );
  await container.write('/var/lib/rancher/k3s/server/db/etcd/member/wal/0.wal', '');

  const usual = await startedBy(sh`systemctl start k3s`);
  const [start, install] = [await readUnitStart(machine, 'k3s', 'k3s'), await readInstall(machine, 'k3s')];
  expect([start.env.K3S_TOKEN, ...start.argv.slice(1)]).toEqual(usual);
  const own = ['server', '--cluster-init', '--node-label', 'note=two words, 100%', '--node-ip=192.0.2.1'];

  await container.run(stopServer(site, install));
  await container.run(keepData(site));
  const reset = resetCluster(site, install, start, { restores: false, timeoutMs: 20_000 });
  expect(await startedBy(reset.script, reset.input)).toEqual([
    'old token',
    ...own,
    '--server=',
    '--cluster-reset',
  ]);

  const rejoin = rejoinServer({ ...site, runId: 'next' }, install, start, {
    url: 'https://two:6443',
    token: 'new',
  });
  const joining = await startedBy(rejoin.script, rejoin.input);
  expect([joining[0], joining.at(-1)]).toEqual(['new', '--server=https://two:6443']);
  expect(joining.slice(1, own.length + 1)).toEqual(own);
  expect(existsSync(container.path('/var/lib/rancher/k3s/server/db/etcd'))).toBe(false);

  await container.run(forgetJoinUrl(site, start));
  expect(await startedBy(sh`systemctl restart k3s`)).toEqual(usual);
}
