import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { profileNamed } from '../../lab/topology.ts';
import { until } from '../../lab/wait.ts';
import { k3s, metal, server, worker } from './topologies.ts';

// One undisturbed story for each changing runbook. The crash sweep and the rules test play all of them, and a
// unit test fails if a runbook has none. `prepare` returns the command; `check` looks at the cluster afterwards.
// The scenarios of a group run in order, on one lab.

const callsTo = (lab, machine, pattern) =>
  lab.fleet.machine(machine).history.filter((line) => pattern.test(line));
const bootsOf = (lab, guest) => lab.fleet.microvm(guest).boots;
const memberNodes = async (lab, via) => (await lab.members(via)).map(({ node }) => node).sort();

function deploying(guest, kind, state, restarts) {
  let before;
  return {
    title: `a ${kind} release of ${guest}`,
    runbook: 'deploy',
    state,
    async prepare(lab) {
      if (guest.startsWith('master')) await lab.makeLeader(guest);
      before = { runner: lab.link(guest, 'booted'), restarts: lab.restartsOf(guest) };
      await lab.flake.release(guest, kind);
      return `/deploy ${guest}`;
    },
    async check(lab) {
      expect(lab.link(guest, 'booted')).toBe(kind === 'good' ? await lab.runnerOf(guest) : before.runner);
      expect(lab.restartsOf(guest) - before.restarts).toBe(restarts);
      expect(await lab.node(guest)).toMatchObject({ ready: true, cordoned: false });
    },
  };
}

function removing(node, { title, units, leads, via, members }) {
  return {
    title,
    runbook: 'node-remove',
    typed: node,
    async prepare(lab) {
      if (leads) await lab.makeLeader(node);
      return `/node remove ${node}`;
    },
    async check(lab) {
      expect(await memberNodes(lab, via)).toEqual(members);
      expect(await lab.names('nodes')).not.toContain(node);
      expect(callsTo(lab, node, /^(systemctl stop|uninstall)/)).toEqual([
        ...units.map((unit) => `systemctl stop ${unit}.service`),
        'uninstall',
      ]);
    },
  };
}

const simply = (runbook, command, check, rest = {}) => ({
  title: command,
  runbook,
  prepare: async () => command,
  check,
  ...rest,
});
const cordonIs = (cordoned) => async (lab) => expect((await lab.node('worker-1')).cordoned).toBe(cordoned);
const frozenFiles = (lab) => readdirSync(join(lab.dir, 'state/frozen'));

export const DEPLOYS = {
  topology: k3s(server(1), server(2), server(3), worker(1), worker(2)),
  scenarios: [
    deploying('master-2', 'good', 'succeeded', 1),
    deploying('worker-1', 'broken', 'rolled-back', 2),
  ],
};

export const UPKEEP = {
  topology: k3s(server(1), server(2), server(3), worker(1), worker(2)),
  scenarios: [
    simply('etcd-snapshot', '/etcd snapshot', (lab) =>
      expect(readdirSync(join(lab.dir, 'state/snapshots/lab'))).toHaveLength(1),
    ),
    simply('freeze', '/freeze holidays', (lab) => expect(frozenFiles(lab)).toEqual(['lab.json'])),
    simply('unfreeze', '/unfreeze', (lab) => expect(frozenFiles(lab)).toEqual([])),
    simply('node-cordon', '/node cordon worker-1', cordonIs(true)),
    simply('node-uncordon', '/node uncordon worker-1', cordonIs(false)),
    simply('node-drain', '/node drain worker-1', async (lab) =>
      expect(await lab.podsOn('worker-1')).toEqual([]),
    ),
    simply('etcd-defrag', '/etcd defrag', async (lab) =>
      expect(await lab.member('master-1').etcdctl('put', 'after', 'defrag')).toContain('OK'),
    ),
    {
      title: '/etcd move-leader',
      runbook: 'etcd-move-leader',
      prepare: (lab) => lab.makeLeader('master-2').then(() => '/etcd move-leader master-1'),
      check: async (lab) => expect(await lab.leader()).toBe('master-1'),
    },
    {
      title: '/etcd remove-member',
      runbook: 'etcd-remove-member',
      typed: 'master-3',
      async prepare(lab) {
        await lab.fleet.powerOff('master-3');
        await until('the API', () => lab.node('master-1'));
        return '/etcd remove-member master-3';
      },
      check: async (lab) => expect(await memberNodes(lab, 'master-1')).toEqual(['master-1', 'master-2']),
    },
    {
      title: '/etcd promote',
      runbook: 'etcd-promote',
      async prepare(lab) {
        lab.fleet.machine('master-3').wipeState();
        lab.fleet.machine('master-3').powerOn();
        lab.fleet.service('master-3').start({ joins: true, staysLearner: true });
        await until('the learner', async () =>
          (await lab.ask('/etcd status')).content.includes('🟢 master-3 · learner'),
        );
        return '/etcd promote master-3';
      },
      check: async (lab) =>
        expect((await lab.members('master-1')).map(({ learner }) => learner)).toEqual([false, false, false]),
    },
  ],
};

export const REMOVALS = {
  topology: profileNamed('harvester'),
  scenarios: [
    removing('harv-2', {
      title: 'the removal of the etcd leader',
      units: ['rke2-server', 'rke2-agent'],
      leads: true,
      via: 'harv-1',
      members: ['harv-1', 'harv-3'],
    }),
    removing('harv-3', {
      title: 'the removal of one of two voters',
      units: ['rke2-server', 'rke2-agent'],
      via: 'harv-1',
      members: ['harv-1'],
    }),
  ],
};

/** For commands that restart these guests once each, and leave them on the flake's runner. */
function restarting(runbook, command, guests, { release = [], check } = {}) {
  let before;
  return {
    title: command,
    runbook,
    async prepare(lab) {
      for (const name of release) await lab.flake.release(name, 'good');
      before = guests.map((guest) => bootsOf(lab, guest));
      return command;
    },
    async check(lab) {
      expect(guests.map((guest, index) => bootsOf(lab, guest) - before[index])).toEqual(guests.map(() => 1));
      for (const guest of guests) {
        expect(lab.link(guest, 'booted')).toBe(await lab.runnerOf(guest));
        expect(await lab.node(guest)).toMatchObject({ ready: true, cordoned: false });
      }
      await check?.(lab);
    },
  };
}

const apart = k3s(server(1), worker(2), worker(3));

export const GUESTS = {
  topology: apart,
  scenarios: [
    simply('guest-build', '/guest build worker-2', (lab) => expect(lab.restartsOf('worker-2')).toBe(0)),
    simply('guest-stop', '/guest stop worker-2', (lab) =>
      expect(callsTo(lab, 'host-b', /^systemctl stop/)).toHaveLength(1),
    ),
    restarting('guest-restart', '/guest start worker-2', ['worker-2']),
    restarting('rollout', '/rollout', ['worker-2', 'worker-3'], { release: ['worker-2', 'worker-3'] }),
    restarting('node-reboot', '/node reboot worker-3', ['worker-3']),
  ],
};

export const HOSTS = {
  topology: apart,
  adjust: (_, cluster) => Object.assign(cluster.timeouts, { revert: '5m' }),
  scenarios: [
    restarting('host-switch', '/host switch host-b', ['worker-2'], {
      release: ['worker-2'],
      check: (lab) => expect(callsTo(lab, 'host-b', /configuration \S+ (test|boot)$/)).toHaveLength(2),
    }),
    restarting('host-reboot', '/host reboot host-b', ['worker-2'], {
      check: (lab) => expect(callsTo(lab, 'host-b', /^systemctl reboot/)).toHaveLength(1),
    }),
    restarting('cluster-reboot', '/cluster reboot worker', ['worker-2', 'worker-3']),
  ],
};

const webReplicas = (replicas) => async (lab) =>
  expect((await lab.get('deployment', 'web', '--namespace=shop')).spec.replicas).toBe(replicas);

function promoting(node, members, release) {
  return {
    title: `the promotion of ${node}`,
    runbook: 'node-promote',
    typed: node,
    async prepare(lab) {
      if (release) await lab.flake.release(node, 'good', { role: 'server' });
      return `/node promote ${node}`;
    },
    async check(lab) {
      expect(await memberNodes(lab, 'master-1')).toEqual(members);
      expect(await lab.member(node).etcdctl('get', 'life')).toBe('');
      expect(await lab.node(node)).toMatchObject({ ready: true, cordoned: false });
    },
  };
}

export const RESHAPING = {
  topology: {
    ...k3s(
      server(1),
      metal('pi-1', 'agent', { wasServer: true }),
      metal('pi-2', 'agent', { wasServer: true, isNixos: true }),
      worker(2, { isAbsent: true }),
    ),
    toInstall: ['host-b'],
  },
  adjust: (_, cluster) => Object.assign(cluster.timeouts, { revert: '5m' }),
  scenarios: [
    simply('workload-pause', '/workload pause shop', webReplicas(0)),
    simply('workload-resume', '/workload resume shop', webReplicas(6)),
    promoting('pi-1', ['master-1', 'pi-1']),
    promoting('pi-2', ['master-1', 'pi-1', 'pi-2'], true),
    simply(
      'host-install',
      '/host install host-b',
      async (lab) => {
        expect(lab.fleet.hardware('host-b').erasures).toBe(1);
        expect(lab.systemOf('host-b').running).toBe(await lab.flake.buildSystem('host-b'));
      },
      { typed: 'host-b' },
    ),
  ],
};

export const POWER = {
  topology: k3s(server(1), metal('pi-1', 'agent')),
  scenarios: [
    simply(
      'cluster-shutdown',
      '/cluster shutdown',
      (lab) => {
        expect(['master-1', 'pi-1'].map((name) => lab.fleet.machine(name).isOn)).toEqual([false, false]);
        expect(callsTo(lab, 'pi-1', /^systemctl poweroff/)).toHaveLength(1);
      },
      { typed: 'lab' },
    ),
    simply('cluster-start', '/cluster start', async (lab) => {
      expect([bootsOf(lab, 'master-1'), callsTo(lab, 'pi-1', /^power-on/).length]).toEqual([2, 1]);
      expect(await lab.node('pi-1')).toMatchObject({ ready: true, bootId: lab.fleet.machine('pi-1').bootId });
    }),
  ],
};

/** Small enough for `npm test`. */
export const SAMPLE = {
  topology: k3s(server(1), worker(1), metal('pi-1', 'agent')),
  scenarios: [
    deploying('worker-1', 'good', 'succeeded', 1),
    removing('pi-1', {
      title: 'the removal of a worker',
      units: ['k3s-agent'],
      via: 'master-1',
      members: ['master-1'],
    }),
  ],
};

export const ALL_GROUPS = [DEPLOYS, UPKEEP, REMOVALS, GUESTS, HOSTS, RESHAPING, POWER];
