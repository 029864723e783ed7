import { type Block, listed } from '../../../src/common/blocks.ts';
import { count, firstFew, inWords } from '../../../src/common/format.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import { describeVersions } from '../../../src/nix/closure.ts';
import type { PinnedFlake } from '../../../src/nix/flake.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import { describeUnlisted } from '../../steps/disruption/unlisted.ts';
import { describeCommit, type SystemBuild } from '../../steps/nix/build.ts';
import { type Replacement, restartOnRunner } from '../../steps/nix/replace-runner.ts';
import { describeRisks, describeTurn, downtimeIn, type Turn, termsOf } from '../../steps/rolling.ts';
import { describeUnwellStorage } from '../../steps/storage.ts';
import { machinesOf, planSwitch, type Switch, switchSteps } from '../../steps/switch/index.ts';
import { type Builds, guestsIn, type HostTurn, type Update, type UpdateTurn } from './facts.ts';

type Timeouts = ClusterConfig['timeouts'];

const methodOf = (change: Switch): string => ('reboot' in change ? 'reboot' : 'switch');

function sideEffectsOf(change: Switch): string[] {
  const { host, comingBack, unlisted } = 'reboot' in change ? change.reboot : change;
  return [
    ...unlisted.map(describeUnlisted),
    ...comingBack.map((guest) => `${guest} is stopped, and starts with ${host}.`),
  ];
}

/** What the one confirmation covers of a host's turn. */
export const termsOfSwitch = (
  host: string,
  change: Switch,
  machines: Turn[] = machinesOf(change),
): string[] => [
  `${host} ${methodOf(change)} ${change.oldSystem}`,
  ...sideEffectsOf(change),
  ...termsOf(machines),
];

/** A server that has gone first is on its new runner by the time that its host takes it down again. */
export function termsOfUpdate(turns: UpdateTurn[]): string[] {
  const updated = new Map<string, string>();
  const terms = turns.flatMap((turn) => {
    if ('guest' in turn) {
      updated.set(turn.guest.subject.name, turn.guest.wanted.runner);
      return termsOf([turn.guest]);
    }
    const asTheyWillBe = machinesOf(turn.change).map((one) => ({
      ...one,
      vm: { ...one.vm, booted: updated.get(one.subject.name) ?? one.vm.booted },
    }));
    return termsOfSwitch(turn.host, turn.change, asTheyWillBe);
  });
  return [...new Set(terms)].sort();
}

export function changesOfGuest({ diff }: Replacement): string[] {
  return diff ? describeVersions(diff.versions) : [];
}

/** A Node on bare metal has a Kubernetes version of its own. */
export function changesOfHost({ versions, change }: HostTurn): string[] {
  const own = machinesOf(change).find(({ subject }) => !subject.isGuest)?.version;
  return [...(own?.to ? [`Kubernetes ${own.from} → ${own.to}`] : []), ...describeVersions(versions)];
}

function describeGuest(guest: Replacement): string {
  const [known, all] = [changesOfGuest(guest), guest.diff?.changes ?? []];
  if (known.length > 0) return `${guest.subject.name}: ${known.join(', ')}`;
  return `${guest.subject.name}: ${all.length > 0 ? firstFew(all, 1) : 'its configuration'}`;
}

function describeOne(turn: UpdateTurn, index: number): string[] {
  if ('guest' in turn) return [`${index + 1}. ${describeGuest(turn.guest)}; ${describeTurn([turn.guest])}`];
  const { host, change, carries } = turn;
  const machines = machinesOf(change);
  const along = machines.filter(
    ({ subject }) => subject.isGuest && !carries.some((guest) => guest.subject.name === subject.name),
  );
  const own = changesOfHost(turn).join(', ') || 'its configuration';
  return [
    `${index + 1}. ${host}, by a ${methodOf(change)}: ${own}${machines.length > 0 ? `; ${describeTurn(machines)}` : ''}`,
    ...carries.map((guest) => `↳ ${describeGuest(guest)}`),
    ...(along.length > 0
      ? [
          `↳ also restarts ${inWords(
            along.map(({ subject }) => subject.name),
            9,
          )}`,
        ]
      : []),
  ];
}

export function countMachines(turns: UpdateTurn[]): string {
  const [hosts, guests] = [turns.filter((turn) => 'host' in turn).length, turns.flatMap(guestsIn).length];
  return inWords([
    ...(hosts > 0 ? [count(hosts, 'host')] : []),
    ...(guests > 0 ? [count(guests, 'guest')] : []),
  ]);
}

export function planUpdate(
  { turns, current, unwellStorage }: Update,
  {
    pinned,
    builds,
    leftOut,
    timeouts,
  }: { pinned: PinnedFlake; builds: Builds; leftOut: string[]; timeouts: Timeouts },
): Plan | undefined {
  if (turns.length === 0) return undefined;
  const hosts = turns
    .filter((turn) => 'host' in turn)
    .map((turn) => ({ ...turn, build: builds.hosts.get(turn.host) as SystemBuild }));
  const guests = turns.flatMap(guestsIn);
  const goingDown = turns.flatMap((turn) => ('guest' in turn ? [turn.guest] : machinesOf(turn.change)));
  const rebooted = hosts.filter(({ change }) => 'reboot' in change).map(({ host }) => host);
  const ending: Block[] = [
    'Each is drained and gated, and the next waits for the workloads and their storage. The first to fail stops the rest.',
    ...(rebooted.length > 0
      ? [
          `A switch or a guest that fails is put back. Nothing reverts a reboot: if a gate fails after one, you are asked.`,
        ]
      : []),
  ];
  return {
    blocks: [
      { heading: `Update ${countMachines(turns)}?` },
      describeCommit(pinned),
      ...describeRisks(goingDown.map((machine) => ({ ...machine, warnings: [] }))),
      ...describeUnwellStorage(unwellStorage),
      { heading: 'One at a time' },
      ...turns.flatMap(describeOne),
      ...listed(
        'Skipped:',
        [...(current.length > 0 ? [`current: ${current.join(', ')}`] : []), ...leftOut],
        8,
      ),
      '',
      ...ending,
    ],
    warnings: [
      ...new Set([
        ...guests.flatMap(({ downgrade, warnings }) => [...downgrade, ...warnings]),
        ...hosts.flatMap(({ change, build }) => [
          ...(planSwitch(change, build, timeouts).warnings ?? []),
          ...sideEffectsOf(change),
        ]),
      ]),
    ],
    label: 'Confirm update',
    downtimeIn: downtimeIn(goingDown),
    laterSteps: [
      ...turns.flatMap((turn) => ('guest' in turn ? restartOnRunner(turn.guest) : [])),
      ...hosts.flatMap(({ change, build }) => switchSteps(change, build, timeouts)),
    ],
    boundTo: { commit: pinned.commit, terms: termsOfUpdate(turns) },
  };
}
