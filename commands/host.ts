import { hostSwitch } from '../jobs/host-switch.ts';
import { hostReboot } from '../jobs/reboot.ts';
import type { World } from '../jobs/world.ts';
import { type Actor, requireRole } from '../src/access/roles.ts';
import { allMembers, findCluster, findPhysical } from '../src/config/inventory.ts';
import { starting } from '../src/requests/command.ts';
import { type Command, dryRunOption, type Option, refIn, refOption } from './options.ts';

const STRICTNESS = ['off', 'irreversible', 'all'];

/** A run follows one cluster's rules, so for a host that serves several it takes the strictest. */
function clustersOn({ config }: World, host: string): [string, ...string[]] {
  const strictness = (cluster: string): number =>
    STRICTNESS.indexOf(config.clusters[cluster]?.twoPerson ?? 'off');
  const [first, ...rest] = [
    ...new Set(findPhysical(config, host).members.map(({ cluster }) => cluster)),
  ].sort((a, b) => strictness(b) - strictness(a));
  return [first ?? findCluster(config)[0], ...rest];
}

export function requireOperatorOn(
  world: World,
  host: string,
  requester: Actor,
): { cluster: string; host: string } {
  const { name } = findPhysical(world.config, host);
  const clusters = clustersOn(world, name);
  for (const cluster of clusters) requireRole(requester, 'operator', `Changing ${name}`, cluster);
  return { cluster: clusters[0], host: name };
}

const hostOption: Option = {
  name: 'host',
  description: 'A physical host, or a Node on bare metal',
  required: true,
  suggest: ({ config }) => [
    ...new Map(allMembers(config).map(({ host, cluster }) => [host, { value: host, cluster }])).values(),
  ],
};

export const hostCommands: Command[] = [
  {
    name: 'host switch',
    description: "Activate a NixOS machine's configuration, with a revert if that cuts it off",
    role: 'operator',
    options: [hostOption, refOption((world, { host }) => clustersOn(world, String(host))[0]), dryRunOption],
    start(given, world, requester) {
      const target = requireOperatorOn(world, given.text('host'), requester);
      return starting(hostSwitch, { ...target, ref: refIn(given, world, target.cluster) }, target.cluster);
    },
  },
  {
    name: 'host reboot',
    description: 'Drain all the guests of a physical host, and reboot it',
    role: 'operator',
    options: [hostOption, dryRunOption],
    start(given, world, requester) {
      const target = requireOperatorOn(world, given.text('host'), requester);
      return starting(hostReboot, target, target.cluster);
    },
  },
];
