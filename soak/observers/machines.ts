import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import type { Lab } from '../../lab/lab.ts';
import type { LabMachine } from '../../lab/machine/machine.ts';
import { hostsOf } from '../../lab/topology.ts';
import { pause, SECOND } from '../../src/common/time.ts';
import { hostOf } from '../cluster.ts';
import type { Timeline } from '../timeline.ts';

function follow(lab: Lab, machine: LabMachine, timeline: Timeline): void {
  const { name } = machine;
  const notePower = (): void => {
    const boot = machine.isOn ? machine.bootId : undefined;
    timeline.record({ type: 'power', machine: name, host: hostOf(lab, name), boot });
  };
  notePower();
  machine.events.on('power', notePower).on('ran', (line) => {
    const guest = /^systemctl stop microvm@(.+)\.service$/.exec(line)?.[1];
    if (guest) timeline.record({ type: 'guest-stop', node: guest });
    if (line === 'uninstall')
      timeline.record({ type: 'irreversible', since: timeline.now, step: 'uninstall', node: name });
  });
}

/** A server's state is cleared by moving it to a new folder beside it. */
function foldersSetAside({ site, fleet }: Lab): Map<string, string> {
  return new Map(
    site.topology.nodes.flatMap(({ name }) => {
      const data = join(fleet.machine(name).paths.rancher, site.program);
      const entries = existsSync(data) ? readdirSync(data) : [];
      return entries
        .filter((entry) => entry.startsWith('slipway-aside'))
        .map((entry) => [join(data, entry), name] as const);
    }),
  );
}

/** Records the machines' power, and what is done on them that can't be undone. */
export async function observeMachines(lab: Lab, timeline: Timeline, signal: AbortSignal): Promise<void> {
  const { topology } = lab.site;
  for (const name of [...hostsOf(topology), ...topology.nodes.map((node) => node.name)])
    follow(lab, lab.fleet.machine(name), timeline);
  for (let known = foldersSetAside(lab); !signal.aborted; ) {
    const since = timeline.now;
    await pause(SECOND, signal);
    const found = foldersSetAside(lab);
    for (const [folder, node] of found)
      if (!known.has(folder)) timeline.record({ type: 'irreversible', since, step: 'clear the state', node });
    known = found;
  }
}
