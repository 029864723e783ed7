import { z } from 'zod';
import { HOUR } from '../../../src/common/time.ts';
import { allMachines, type Machine, machineNames } from '../../../src/config/inventory.ts';
import type { IndexedRun } from '../../../src/state/run-index.ts';
import { allOf, type World } from '../../world.ts';

const request = z.object({
  text: z.string(),
  by: z.object({ via: z.string(), id: z.string(), name: z.string() }),
  details: z
    .object({
      title: z.string(),
      channel: z.object({ id: z.string() }).optional(),
      isRollback: z.boolean().optional(),
    })
    .optional(),
});
const intent = z.object({ disturbs: z.array(z.string()), machines: z.array(z.string()) });
const remoteChange = z.object({ system: z.string(), target: z.string(), changes: z.literal(true) });

/** What the journal has of a run. */
export interface Trail {
  id: string;
  cluster?: string;
  /** Absent if that line is damaged. */
  request?: z.output<typeof request>;
  /** The title of the last changing step that it began. */
  lastBegun?: string;
  /** The machines that it changed or set out to take down, the latest first. A Node outside the config is its name. */
  touched: string[];
}

export async function trailOf({ config, journal }: World, { id, firstAt }: IndexedRun): Promise<Trail> {
  const trail: Trail = { id, touched: [] };
  const touch = (names: string[]): void => {
    trail.touched = [...new Set([...names, ...trail.touched])];
  };
  const machines = allMachines(config);
  const namesOf = (isMeant: (machine: Machine) => boolean): string[] =>
    machines.filter(isMeant).map(({ name }) => name);
  const onNode = (name: string): string[] =>
    namesOf(({ cluster, node }) => cluster === trail.cluster && node === name);

  // An earlier release's run is known from its first question, which may come a long build after the request.
  for await (const entry of journal.read({ run: id, since: new Date(Date.parse(firstAt) - 24 * HOUR) })) {
    trail.cluster ??= entry.cluster;
    if (entry.type === 'request') trail.request = request.safeParse(entry).data;
    if (entry.type === 'intent') {
      trail.lastBegun = entry.text;
      const { disturbs = [], machines: inScope = [] } = intent.safeParse(entry.details).data ?? {};
      touch(
        namesOf(({ name, node, cluster }) =>
          inScope.includes(name)
            ? [name, node, '*', allOf(cluster)].some((meant) => disturbs.includes(meant))
            : cluster === trail.cluster && disturbs.includes(node),
        ),
      );
    }
    const change = entry.type === 'remote' ? remoteChange.safeParse(entry.details).data : undefined;
    if (change && machineNames(config).includes(change.target)) touch([change.target]);
    const node = change?.system === 'kubernetes' && /\/api\/v1\/nodes\/([a-z0-9.-]+)/.exec(entry.text)?.[1];
    if (node) touch(onNode(node).length > 0 ? onNode(node) : [node]);
  }
  return trail;
}
