import { z } from 'zod';
import { messageOf, raise, Unreachable, UsageError } from '../../src/common/errors.ts';
import { findMachine, type Machine } from '../../src/config/inventory.ts';
import { readUnitLog } from '../../src/nix/microvm.ts';
import { sh } from '../../src/ssh/shell.ts';
import { tokenRedactor } from '../steps/nix/logs.ts';
import { LOG_LINES, showLog } from '../steps/show-log.ts';
import type { Runbook, World } from '../world.ts';

export const LOG_SOURCES = ['service', 'kernel', 'console'] as const;
type Source = (typeof LOG_SOURCES)[number];

const input = z.object({ cluster: z.string(), machine: z.string(), source: z.enum(LOG_SOURCES).optional() });

const UNITS = { k3s: ['k3s', 'k3s-agent'], rke2: ['rke2-server', 'rke2-agent'] };

function readLog(world: World, { name, host, cluster, isGuest }: Machine, source: Source): Promise<string> {
  if (source === 'console')
    return isGuest
      ? readUnitLog(world.ssh(host), name, LOG_LINES)
      : raise(new UsageError(`${name} is no guest, so no host has its console.`));
  const filter =
    source === 'kernel'
      ? ['--dmesg']
      : UNITS[world.cluster(cluster).program].map((unit) => `--unit=${unit}.service`);
  return world
    .ssh(name)
    .output('Reading the journal', sh`journalctl ${filter} --lines=${LOG_LINES} --no-pager --output=cat`);
}

export const nodeLogs: Runbook<z.output<typeof input>> = {
  name: 'node-logs',
  version: 1,
  kind: 'read',
  input,
  title: ({ machine }) => `Logs of ${machine}`,

  async run(context, { cluster, machine: name, source: wanted }) {
    const { world } = context;
    const machine = findMachine(world.config, name);
    const hiding = tokenRedactor(world, cluster);
    const first = await readLog(world, machine, wanted ?? 'service').catch((error: Error) =>
      // A guest that can't be reached has still written to its console.
      !wanted && machine.isGuest ? error : raise(error),
    );
    const source = first instanceof Error ? 'console' : (wanted ?? 'service');
    const text = first instanceof Error ? await readLog(world, machine, source) : first;
    const what = source === 'service' ? world.cluster(cluster).program : source;
    const why =
      first instanceof Unreachable
        ? `${name} doesn't answer`
        : `Its own journal can't be read (${messageOf(first)})`;
    return await showLog(context, {
      above: [
        { heading: `${machine.node} · ${what}` },
        ...(first instanceof Error ? [`${why}, so this is from ${machine.host}.`] : []),
      ],
      text: (await hiding)(text),
      file: `${machine.node}-${what}.log`,
      result: { node: machine.node, source },
    });
  },
};
