import { isIPv6 } from 'node:net';
import { Refusal, raise } from '../../../src/common/errors.ts';
import { firstFew } from '../../../src/common/format.ts';
import { type Install, onlyOn, readInstall } from '../../../src/distros/node-install.ts';
import {
  parseNodeArgs,
  type Settings,
  serverUnitFrom,
  sharedSettings,
} from '../../../src/distros/server-flags.ts';
import {
  readJoinToken,
  readK3sUnit,
  serverConfigFiles,
  stagedK3sUnit,
  stopEverything,
  switchK3sService,
  switchRke2Service,
} from '../../../src/distros/server-setup.ts';
import { ipAddressesOf, isControlPlane, listNodes, nodeArgsOf } from '../../../src/kube/nodes.ts';
import { isTrue } from '../../../src/kube/objects.ts';
import { done } from '../../../src/runs/api/index.ts';
import { type Script, sh } from '../../../src/ssh/shell.ts';
import { changeOn, underWayOn, writeSecretFiles } from '../../steps/change-on.ts';
import type { HostFacts } from '../../steps/disruption/host.ts';
import { observeHost } from '../../steps/disruption/host.ts';
import { takeOutOfService } from '../../steps/disruption/out-of-service.ts';
import { describeDrain, drainConsequences } from '../../steps/drain/facts.ts';
import type { Context, Step } from '../../world.ts';
import type { Candidate } from './candidate.ts';
import { recordPromotion, startServer } from './joining.ts';
import { serviceStopOf, unlessOutside } from './leftovers.ts';
import { finishOnMetal, type Method } from './method.ts';

const JOIN_PORTS = { k3s: 6443, rke2: 9345 };

/** The server that the new one joins, and takes its token and settings from. */
interface Donor {
  machine: string;
  url: string;
  settings?: Settings;
}

interface Facts {
  host: HostFacts;
  install: Install;
  donor: Donor;
  /** The k3s unit that the server's is made from. */
  unit: string;
}

async function findDonor({ world }: Context, { cluster: name, node: own }: Candidate): Promise<Donor> {
  const { kube, machines, program } = world.cluster(name);
  for (const node of await listNodes(kube)) {
    const machine = machines.find(
      (known) => known.node === node.metadata.name && known.node !== own,
    )?.machine;
    const [address] = ipAddressesOf(node);
    if (!machine || !address || !isControlPlane(node) || !isTrue(node, 'Ready')) continue;
    if (!(await readJoinToken(world.ssh(machine), program).catch(() => ''))) continue;
    const args = parseNodeArgs(nodeArgsOf(node));
    const url = `https://${isIPv6(address) ? `[${address}]` : address}:${JOIN_PORTS[program]}`;
    return { machine, url, settings: args && sharedSettings(args) };
  }
  throw new Refusal('Slipway could read the join token from no Ready server in the config.');
}

async function observe(context: Context, candidate: Candidate): Promise<Facts> {
  const { world, runId } = context;
  const { machine, cluster } = candidate;
  const { program } = world.cluster(cluster);
  const { install, traces } = candidate.inside ?? raise(new Error('Bare metal is always looked into'));
  const names = install.units.map(({ name }) => name);
  if (names.includes('rancher-system-agent'))
    throw new Refusal(`Rancher manages ${machine}, and would undo this. Change its role there.`);
  if (program === 'k3s' ? names.length === 0 : !names.includes('rke2-server')) {
    throw new Refusal(`${machine} has no ${program === 'k3s' ? 'k3s' : 'rke2-server'} service.`, {
      details: [`Install ${program} on it without starting it, and try again.`],
    });
  }
  if (traces.foundingKey)
    throw new Refusal(
      `${machine} would found a second cluster: its ${program} config sets ${traces.foundingKey}. Take that out.`,
    );
  const unit = names.includes('k3s-agent') ? 'k3s-agent' : 'k3s';
  if (program === 'k3s') serverUnitFrom(await readK3sUnit(world.ssh(machine), unit, runId));
  const [host, donor] = await Promise.all([
    observeHost(world, machine, [machine]),
    findDonor(context, candidate),
  ]);
  return { host, install, donor, unit };
}

function configure({ install, donor, unit }: Facts, candidate: Candidate): Step {
  const { cluster, machine: name, node } = candidate;
  return {
    id: 'configure',
    title: `Give ${node} a server's config and service`,
    effect: 'reversible',
    commits: true,
    guard: (step) => unlessOutside(step, candidate),
    disrupts: serviceStopOf(candidate),
    isUnderWay: underWayOn(name),
    async act(step) {
      const { world, runId } = step;
      const [machine, { program }] = [world.ssh(name), world.cluster(cluster)];
      const here = (script: Script): Script => onlyOn(machine, install.machineId, script);
      // The token goes to no machine but the one that the plan named.
      await machine.output('Checking the machine ID', here(sh`true`));
      const token = await readJoinToken(world.ssh(donor.machine), program);
      await writeSecretFiles(step, name, {
        ...serverConfigFiles(machine, program, { url: donor.url, token, settings: donor.settings ?? {} }),
        ...(program === 'k3s' && {
          [stagedK3sUnit(machine)]: serverUnitFrom(await readK3sUnit(machine, unit, runId)),
        }),
      });
      const script = sh`${stopEverything(machine, program, await readInstall(machine, program))}
        ${program === 'k3s' ? switchK3sService(machine, unit, runId) : switchRke2Service(install)}`;
      await changeOn(step, name, 'Switching the service', here(script));
      return done(`Gave ${node} a server's config and service`);
    },
  };
}

/** k3s or RKE2 as its own installer left it. */
export const byInstaller: Method<Facts> = {
  observe,
  describe({ donor, host }) {
    const settings = Object.keys(donor.settings ?? {});
    const drain = host.machines[0]?.drain;
    return {
      blocks: [
        `It joins ${donor.machine} at ${donor.url}, with that server's token${settings.length > 0 ? ` and its ${firstFew(settings)}` : ''}.`,
        ...(donor.settings ? [] : [`⚠️ ${donor.machine}'s Node doesn't show its flags, so none are copied.`]),
        ...(drain ? [{ heading: 'Pods' }, ...describeDrain(drain)] : []),
      ],
      boundTo: [donor, host.machines[0]?.node?.uid, drain && drainConsequences(drain)],
    };
  },
  steps: (facts, candidate, clear) => [
    ...takeOutOfService(facts.host.machines),
    ...clear,
    configure(facts, candidate),
    recordPromotion(candidate),
    startServer(candidate),
  ],
  finish: finishOnMetal,
};
