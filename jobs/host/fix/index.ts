import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { type Block, button } from '../../../src/common/blocks.ts';
import { Refusal, raise } from '../../../src/common/errors.ts';
import { inWords } from '../../../src/common/format.ts';
import { SECOND, withDeadline } from '../../../src/common/time.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import { type CloudInit, listCloudInits } from '../../../src/kube/harvester/cloud-inits.ts';
import { isControlPlane, listNodes } from '../../../src/kube/nodes.ts';
import { isTrue } from '../../../src/kube/objects.ts';
import { type Conclusion, losses, type Plan } from '../../../src/runs/api/index.ts';
import type { Cluster, Runbook, RunContext, World } from '../../world.ts';
import type { Fix } from './fix.ts';
import { FIXES, type FixName } from './fixes.ts';
import { applySteps, type Host, removeSteps } from './steps.ts';

const input = z.object({
  cluster: z.string(),
  fix: z.enum(Object.keys(FIXES) as FixName[]),
  remove: z.boolean(),
});
type Input = z.output<typeof input>;

const SSH_WITHIN_MS = 8 * SECOND;
const SERVERS = { 'node-role.kubernetes.io/control-plane': 'true' };

interface Facts {
  hosts: Host[];
  before?: CloudInit['spec'];
  /** Absent in a removal. */
  wanted?: CloudInit['spec'];
  effect?: string;
  warnings: string[];
}

const isSettled = ({ before, wanted }: Facts): boolean => isDeepStrictEqual(before, wanted);
const namesOf = (hosts: Host[]): string => inWords(hosts.map(({ node }) => node));

async function hostsFor(world: World, { kube, machines }: Cluster, fix: Fix): Promise<Host[]> {
  const nodes = (await listNodes(kube)).filter((node) => !fix.isForServers || isControlPlane(node));
  const hosts = nodes.map(async (node): Promise<Host> => {
    const machine = machines.find((one) => one.node === node.metadata.name)?.machine;
    const answers =
      machine &&
      (await withDeadline(readBootId(world.ssh(machine)), SSH_WITHIN_MS, machine).catch(() => undefined));
    return {
      node: node.metadata.name,
      isReady: isTrue(node, 'Ready'),
      machine: answers ? machine : undefined,
    };
  });
  return await Promise.all(hosts);
}

function requireAllThere(fix: Fix, hosts: Host[]): void {
  const away = hosts.filter(({ isReady, machine }) => !isReady || (fix.persistentFiles && !machine));
  if (away.length > 0)
    throw new Refusal(
      `${namesOf(away)} can't be reached, and would keep the fix for good. Bring it back first.`,
    );
}

async function observe(world: World, cluster: Cluster, fix: Fix, remove: boolean): Promise<Facts> {
  const all =
    (await listCloudInits(cluster.kube)) ??
    raise(new Refusal(`${cluster.name} has no CloudInit resource. Host fixes are for Harvester.`));
  const before = all.find(({ metadata }) => metadata.name === fix.resource)?.spec;
  const hosts = await hostsFor(world, cluster, fix);
  const clients = hosts.flatMap(({ machine }) => (machine ? world.ssh(machine) : []));
  if (remove) {
    if (!before) return { hosts, warnings: [] };
    requireAllThere(fix, hosts);
    fix.requireReplaceable?.(clients, before.contents);
    return { hosts, before, warnings: (await fix.ifRemoved?.(clients)) ?? [] };
  }
  // Another name would leave the old file behind.
  const filename = before?.filename ?? fix.filename;
  const rival = all.find(
    ({ metadata, spec }) => metadata.name !== fix.resource && spec.filename === filename,
  );
  if (rival) throw new Refusal(`The CloudInit ${rival.metadata.name} writes ${filename} already.`);
  const { contents, effect, warnings = [] } = await fix.prepare(cluster, clients);
  if (before) fix.requireReplaceable?.(clients, before.contents, contents);
  const down = hosts.filter(({ isReady }) => !isReady);
  return {
    ...{ hosts, before, effect },
    wanted: { matchSelector: fix.isForServers ? SERVERS : {}, filename, contents, paused: false },
    warnings: [
      ...warnings,
      ...(down.length > 0
        ? [
            `${namesOf(down)} is not Ready. It gets the file once it is back, and the fix at the boot after that.`,
          ]
        : []),
    ],
  };
}

function plan(cluster: string, fix: Fix, facts: Facts): Plan | undefined {
  const { hosts, before, wanted, effect, warnings } = facts;
  if (isSettled(facts)) return undefined;
  return {
    blocks: [
      {
        heading: `${wanted ? 'Apply' : 'Remove'} the fix "${fix.title}" ${wanted ? 'to' : 'from'} ${cluster}?`,
      },
      ...(effect ? [effect] : []),
      `The CloudInit ${fix.resource} ${wanted ? 'goes to' : 'is taken off'} ${namesOf(hosts)}. That takes effect at each host's next boot. Nothing is rebooted now.`,
      ...(wanted ? [{ details: [{ code: wanted.contents }], label: 'The file' }] : []),
    ],
    warnings,
    destroys:
      before && wanted && before.contents !== wanted.contents
        ? losses('It is overwritten', [`what the CloudInit ${fix.resource} holds now`])
        : [],
    label: wanted ? 'Confirm fix' : 'Confirm removal',
    boundTo: [before, wanted],
  };
}

async function conclude(
  world: World,
  cluster: Cluster,
  { fix: name, remove }: Input,
  facts: Facts,
): Promise<Conclusion> {
  const fix = FIXES[name];
  const read = async ({
    node,
    machine,
  }: Host): Promise<{ node: string; machine?: string; inEffect: boolean | null }> => {
    const isOn = machine
      ? await fix.isInEffect(world.ssh(machine), cluster).catch(() => undefined)
      : undefined;
    return { node, machine, inEffect: isOn ?? null };
  };
  const hosts = await Promise.all(facts.hosts.map(read));
  const that = (inEffect: boolean | null): typeof hosts => hosts.filter((host) => host.inEffect === inEffect);
  const line = (text: string, some: typeof hosts): string[] =>
    some.length > 0 ? [`${text} ${inWords(some.map(({ node }) => node))}.`] : [];
  const [there, waiting] = [that(!remove), that(remove)];
  const only =
    waiting.length < cluster.machines.length
      ? ` nodes:${waiting.map(({ machine }) => machine).join(',')}`
      : '';
  const next: Block[] = [
    button(
      `Reboot ${waiting.length === 1 ? waiting[0]?.node : 'them in turn'}`,
      `/cluster reboot${only} cluster:${cluster.name}`,
    ),
    button('Check again', `/host fix fix:${name}${remove ? ' remove:true' : ''} cluster:${cluster.name}`),
  ];
  return {
    blocks: [
      `The fix "${fix.title}" is ${remove ? 'removed' : 'written'}${isSettled(facts) ? ' already' : ''}.`,
      ...line(remove ? '🟢 Not in effect on' : '🟢 In effect on', there),
      ...line(
        remove ? '🟡 Still in effect, until a reboot, on' : '🟡 Not in effect, until a reboot, on',
        waiting,
      ),
      ...line("🟡 Can't tell on", that(null)),
      ...(waiting.length > 0 ? next : []),
    ],
    result: {
      fix: name,
      changed: !isSettled(facts),
      hosts: hosts.map(({ node, inEffect }) => ({ node, inEffect })),
    },
  };
}

/** Run again, it changes nothing and reads the effect back. */
export async function carryOutFix(run: RunContext, given: Input): Promise<Conclusion> {
  const [cluster, fix] = [run.world.cluster(given.cluster), FIXES[given.fix]];
  const { resource, persistentFiles = [] } = fix;
  const { facts } = await run.phase<Facts>({
    id: 'fix',
    observe: ({ world }) => observe(world, cluster, fix, given.remove),
    // The cluster's lock, since a host that reboots in between would get half of it.
    touches: ({ hosts, wanted }) => [
      { cluster: cluster.name },
      ...hosts.flatMap(({ machine }) =>
        machine && !wanted && persistentFiles.length > 0 ? { machine } : [],
      ),
    ],
    plan: (seen) => plan(cluster.name, fix, seen),
    steps(seen) {
      const { hosts, before, wanted } = seen;
      if (isSettled(seen)) return [];
      if (wanted) return applySteps(cluster, resource, wanted, before, hosts);
      return before ? removeSteps(cluster, resource, before, hosts, persistentFiles) : [];
    },
  });
  return await conclude(run.world, cluster, given, facts);
}

export const hostFix: Runbook<Input> = {
  name: 'host-fix',
  version: 1,
  kind: 'change',
  input,
  title: ({ fix, remove }) => `${remove ? 'Remove' : 'Apply'} the host fix ${fix}`,
  run: carryOutFix,
};
