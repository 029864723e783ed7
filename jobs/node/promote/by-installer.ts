import { listed, listedInFull } from '../../../src/common/blocks.ts';
import { Refusal, raise } from '../../../src/common/errors.ts';
import { firstFew } from '../../../src/common/format.ts';
import { addEtcdUser, readProfileGaps } from '../../../src/distros/cis.ts';
import { dataDir } from '../../../src/distros/distribution.ts';
import { readLocalConfig } from '../../../src/distros/local-config.ts';
import { type Install, onlyOn, readInstall } from '../../../src/distros/node-install.ts';
import {
  judgeOwnSettings,
  missingAmong,
  type OwnSettings,
  serverConfigFiles,
  writeSkipFiles,
} from '../../../src/distros/server-config.ts';
import { filesNamedIn } from '../../../src/distros/server-flags.ts';
import {
  carryEnvironment,
  readK3sUnit,
  serverUnitOf,
  stagedK3sUnit,
  stopEverything,
  switchK3sService,
  switchRke2Service,
} from '../../../src/distros/server-setup.ts';
import { serverUnitFrom } from '../../../src/distros/unit-file.ts';
import { done } from '../../../src/runs/api/index.ts';
import { type Script, sh } from '../../../src/ssh/shell.ts';
import { changeOn, underWayOn, writeSecretFiles } from '../../steps/change-on.ts';
import type { HostFacts } from '../../steps/disruption/host.ts';
import { observeHost } from '../../steps/disruption/host.ts';
import { takeOutOfService } from '../../steps/disruption/out-of-service.ts';
import { describeDrain, drainConsequences } from '../../steps/drain/plan.ts';
import type { Context, Step } from '../../world.ts';
import type { Candidate } from './candidate.ts';
import { type Donor, readDonor } from './donor.ts';
import { recordPromotion, startServer } from './joining.ts';
import { serviceStopOf, unlessOutside } from './leftovers.ts';
import { finishOnMetal, type Method } from './method.ts';

interface Facts {
  host: HostFacts;
  install: Install;
  /** `takes` names what the new server gets from it. */
  donor: Pick<Donor, 'machine' | 'url' | 'leftOut'> & { takes: string[] };
  own: OwnSettings;
  /** The unit that the server's is made from. */
  unit: string;
  lacksEtcdUser: boolean;
}

/** A server that fails once its member votes can cost the quorum, so what it would fail on is looked for now. */
async function requireStartable(
  { world }: Context,
  { cluster, machine: name }: Candidate,
  donor: Donor,
  own: OwnSettings,
): Promise<{ lacksEtcdUser: boolean }> {
  const [machine, { program }] = [world.ssh(name), world.cluster(cluster)];
  const missing = await missingAmong(machine, filesNamedIn(donor.settings, dataDir(machine, program)));
  if (missing.length > 0)
    throw new Refusal(`${name} lacks files that ${donor.machine}'s settings name.`, {
      details: listedInFull(`Copy these from ${donor.machine}, and try again:`, missing),
    });
  const profile = donor.settings.profile?.at(-1) ?? own.profile;
  if (program !== 'rke2' || !profile) return { lacksEtcdUser: false };
  const { lacksEtcdUser, kernelParameters } = await readProfileGaps(machine, profile);
  if (kernelParameters.length > 0)
    throw new Refusal(`Under the ${profile} profile, RKE2 won't start with ${name}'s kernel parameters.`, {
      details: ['Set these in sysctl.d, apply them, and try again:', { code: kernelParameters.join('\n') }],
    });
  return { lacksEtcdUser };
}

async function observe(context: Context, candidate: Candidate): Promise<Facts> {
  const { world, runId } = context;
  const { machine, cluster } = candidate;
  const { program } = world.cluster(cluster);
  const { install } = candidate.inside ?? raise(new Error('Bare metal is always looked into'));
  const names = install.units.map(({ name }) => name);
  if (names.includes('rancher-system-agent'))
    throw new Refusal(`Rancher manages ${machine}, and would undo this. Change its role there.`);
  if (program === 'k3s' ? names.length === 0 : !names.includes('rke2-server')) {
    throw new Refusal(`${machine} has no ${program === 'k3s' ? 'k3s' : 'rke2-server'} service.`, {
      details: [`Install ${program} on it without starting it, and try again.`],
    });
  }
  const [agent, server] = [`${program}-agent`, serverUnitOf(program)];
  const unit = names.includes(agent) ? agent : server;
  const ssh = world.ssh(machine);
  const config = await readLocalConfig(ssh, program, unit, unit === server ? [] : [server]);
  const own = judgeOwnSettings(ssh, program, [unit, server], config);
  if (program === 'k3s') serverUnitFrom(await readK3sUnit(ssh, unit, runId));
  const [host, donor] = await Promise.all([
    observeHost(world, machine, [machine]),
    readDonor(world, candidate),
  ]);
  const takes = [
    ...(donor.tokens.agent ? ['agent-token'] : []),
    ...Object.keys(donor.settings),
    ...(donor.skipFiles.length > 0 ? ['.skip files'] : []),
  ];
  return {
    host,
    install,
    donor: { machine: donor.machine, url: donor.url, leftOut: donor.leftOut, takes },
    own,
    unit,
    ...(await requireStartable(context, candidate, donor, own)),
  };
}

function configure({ install, donor: planned, own, unit, lacksEtcdUser }: Facts, candidate: Candidate): Step {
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
      const donor = await readDonor(world, candidate, planned.machine);
      await writeSecretFiles(step, name, {
        ...(program === 'k3s' && {
          [stagedK3sUnit(machine)]: serverUnitFrom(await readK3sUnit(machine, unit, runId)),
        }),
        ...serverConfigFiles(machine, program, own, donor),
      });
      const script = sh`${lacksEtcdUser ? addEtcdUser : sh``}
        ${stopEverything(machine, program, await readInstall(machine, program))}
        ${writeSkipFiles(machine, program, donor.skipFiles)}
        ${carryEnvironment(machine, program, unit, own.staleVariables, runId)}
        ${program === 'k3s' ? switchK3sService(machine, runId) : switchRke2Service(machine, install)}`;
      await changeOn(step, name, 'Switching the service', here(script));
      return done(`Gave ${node} a server's config and service`);
    },
  };
}

/** k3s or RKE2 as its own installer left it. */
export const byInstaller: Method<Facts> = {
  observe,
  describe({ donor, host, own, lacksEtcdUser }) {
    const dropped = own.shared.filter((name) => !donor.takes.includes(name));
    const drain = host.machines[0]?.drain;
    return {
      blocks: [
        `It joins ${donor.machine} at ${donor.url}, with that server's token${donor.takes.length > 0 ? ` and its ${firstFew(donor.takes)}` : ''}.`,
        ...listed(`⚠️ Not copied, since they fit ${donor.machine} alone:`, donor.leftOut, 5),
        ...(dropped.length > 0 ? [`It drops its own ${firstFew(dropped)}.`] : []),
        ...(lacksEtcdUser ? ['It gets an etcd user and group, which its profile needs.'] : []),
        ...(drain ? [{ heading: 'Pods' }, ...describeDrain(drain)] : []),
      ],
      boundTo: [donor, own, lacksEtcdUser, host.machines[0]?.node?.uid, drain && drainConsequences(drain)],
    };
  },
  steps: (facts, candidate, clear) => [
    ...takeOutOfService(facts.host.machines, { comesBack: true }),
    ...clear,
    configure(facts, candidate),
    recordPromotion(candidate),
    startServer(candidate),
  ],
  finish: finishOnMetal,
};
