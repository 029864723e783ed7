import { spawnSync } from 'node:child_process';
import { appendFileSync, existsSync, readFileSync, readlinkSync, statSync, writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { valuesOf } from '../../../lab/cluster/node-flags.ts';
import { putFiles } from '../../support/files.ts';
import { useLab } from '../../support/lab.ts';
import { k3s, metal } from '../../support/topologies.ts';

const SECRETS = { agents: 'only-for-the-agents', s3: 'the-buckets-own-key', oidc: 'inside-an-argument' };

/** Has the first server read its config again, with its etcd and API server left running. */
async function reconfigure(lab, unit, flag) {
  lab.fleet.service('pi-1').stopKubelet();
  await lab.fleet.machine('pi-1').execute(['systemctl', 'start', unit]);
  await expect
    .poll(async () => JSON.stringify((await lab.get('node', 'pi-1')).metadata.annotations))
    .toContain(flag);
}

async function promote(lab, node, { clears = false } = {}) {
  const run = await lab.start(`/node promote ${node}`);
  const plan = await run.confirm();
  const consent = clears ? await run.confirm({ typed: node }) : undefined;
  await run.ends('succeeded');
  expect(await lab.members('pi-1')).toContainEqual(expect.objectContaining({ node, learner: false }));
  return { plan: plan.content, consent: consent?.content };
}

const refusal = async (lab, node) =>
  (await (await lab.start(`/node promote ${node}`)).ends('refused')).content;
const setting = (lab, node, name) => valuesOf(lab.fleet.service(node).invocation, name);

function expectNoSecretsSeen(lab, node) {
  const machine = lab.fleet.machine(node);
  const places = [`${lab.dir}/state`, `${lab.dir}/logs`, machine.paths.slipway, machine.path('home')];
  for (const secret of Object.values(SECRETS)) {
    // The Node shows its arguments, so etcd's snapshot has them.
    const found = spawnSync('grep', ['-rlF', '-D', 'skip', '--exclude-dir=snapshots', secret, ...places]);
    expect([found.status, String(found.stdout)]).toEqual([1, '']);
    expect(JSON.stringify([lab.discord.rest.requests, machine.history])).not.toContain(secret);
  }
}

describe('k3s', () => {
  const lab = useLab(
    k3s(
      metal('pi-1', 'server'),
      metal('pi-2', 'agent', { wasServer: true }),
      metal('nix-1', 'agent', { isNixos: true }),
      metal('nix-2', 'agent', { isNixos: true, wasServer: true }),
    ),
  );
  const [CONFIG, DATA] = ['etc/rancher/k3s/config.yaml', 'var/lib/rancher/k3s'];

  test('a node that Rancher manages is refused', async () => {
    const { units } = lab.fleet.machine('pi-2').systemd;
    units.set('rancher-system-agent.service', { properties: () => ({ ActiveState: 'active' }), verbs: {} });
    expect(await refusal(lab, 'pi-2')).toContain('Rancher manages pi-2');
    units.delete('rancher-system-agent.service');
  });

  test("a former server takes the cluster's settings from wherever they are set, and none of its old ones", async () => {
    const [donor, machine] = [lab.fleet.machine('pi-1'), lab.fleet.machine('pi-2')];
    const policy = machine.path('etc/audit.yaml');
    putFiles(donor, {
      [CONFIG]: `cluster-cidr: [10.52.0.0/16, "fd00:52::/56"]\ndisable-network-policy: yes\nkube-apiserver-arg:\n  - --audit-policy-file=${policy}\n  - advertise-address=${donor.address}\n`,
      [`${CONFIG}.d/10-more.yml`]: `supervisor-metrics: true\nkube-apiserver-arg+: oidc-client-id=${SECRETS.oidc}\netcd-s3: true\netcd-s3-secret-key: ${SECRETS.s3}\n`,
      'etc/default/k3s': `K3S_AGENT_TOKEN=${SECRETS.agents}\nAWS_ACCESS_KEY_ID="backups"\n`,
      [`${DATA}/server/manifests/traefik.yaml.skip`]: '',
    });
    const unit = donor.path('etc/systemd/system/k3s.service');
    writeFileSync(
      unit,
      readFileSync(unit, 'utf8').replace("'--node-ip'", "'--etcd-arg=snapshot-count=5000' '--node-ip'"),
    );
    await reconfigure(lab, 'k3s', 'snapshot-count');
    putFiles(machine, {
      [CONFIG]: 'flannel-backend: host-gw\netcd-arg: [quota-backend-bytes=1]\nkubelet-arg: max-pods=50\n',
      [`${CONFIG}.d/old.yml`]: 'cluster-reset: yes\n',
      'etc/default/k3s-agent': 'HTTPS_PROXY=http://proxy:3128\nK3S_AGENT_TOKEN=of-the-old-cluster\n',
      [`${DATA}/agent/images/airgap.tar`]: 'images',
    });

    expect(await refusal(lab, 'pi-2')).toContain('would found a second cluster');
    putFiles(machine, { [`${CONFIG}.d/old.yml`]: 'cluster-reset: no\n' });
    expect(await refusal(lab, 'pi-2')).toContain('etc/audit.yaml');
    writeFileSync(policy, '');
    const containers = lab.fleet.installation('pi-2').containers;
    const { plan, consent } = await promote(lab, 'pi-2', { clears: true });

    expect(plan).toContain('advertise-address');
    expect(consent).toContain('server/manifests');
    expect(await lab.names('configmaps')).not.toContain('earlier-life');
    expect(lab.fleet.service('pi-2').agentPassword).toBe(SECRETS.agents);
    const expected = {
      'cluster-cidr': ['10.52.0.0/16', 'fd00:52::/56'],
      'supervisor-metrics': ['true'],
      'kube-apiserver-arg': [`--audit-policy-file=${policy}`, `oidc-client-id=${SECRETS.oidc}`],
      'etcd-arg': ['snapshot-count=5000'],
      'etcd-s3-access-key': ['backups'],
      'etcd-s3-secret-key': [SECRETS.s3],
      'flannel-backend': [],
      'kubelet-arg': ['max-pods=50'],
      'node-ip': [machine.address],
    };
    for (const [name, values] of Object.entries(expected))
      expect(setting(lab, 'pi-2', name), name).toEqual(values);
    expect(lab.fleet.service('pi-2').invocation.env).toEqual({ HTTPS_PROXY: 'http://proxy:3128' });
    for (const kept of ['server/manifests/traefik.yaml.skip', 'agent/images/airgap.tar'])
      expect(existsSync(machine.path(DATA, kept)), kept).toBe(true);
    expect(lab.fleet.installation('pi-2').containers).not.toBe(containers);
    expect(statSync(machine.path(`${CONFIG}.d/zz-slipway-server.yaml`)).mode & 0o777).toBe(0o600);
    expectNoSecretsSeen(lab, 'pi-2');
  });

  test.each([
    ['nix-1', false],
    ['nix-2', true],
  ])(
    "no container of %s's life as an agent outlives its promotion, and the flake's manifests stay",
    async (node, clears) => {
      const [machine, installation] = [lab.fleet.machine(node), lab.fleet.installation(node)];
      const { containers } = installation;
      const manifest = lab.fileWith({
        apiVersion: 'v1',
        kind: 'ConfigMap',
        metadata: { name: node, namespace: 'default' },
      });
      installation.declaredLinks.set('server/manifests/declared.json', manifest);
      await lab.flake.release(node, 'good', { role: 'server' });
      await promote(lab, node, { clears });

      expect(installation.containers).not.toBe(containers);
      expect(readlinkSync(machine.path(DATA, 'server/manifests/declared.json'))).toBe(manifest);
      const applied = await lab.names('configmaps');
      expect(applied).toContain(node);
      expect(applied).not.toContain('earlier-life');
    },
  );
});

describe('RKE2', () => {
  const lab = useLab({
    distribution: 'rke2',
    nodes: [metal('pi-1', 'server'), metal('pi-2', 'agent'), metal('pi-3', 'agent')],
  });

  test('under the CIS profile the kernel is checked first, and the etcd user is made', async () => {
    const [donor, machine] = [lab.fleet.machine('pi-1'), lab.fleet.machine('pi-2')];
    putFiles(donor, {
      'etc/passwd': 'etcd:x:998:\n',
      'etc/group': 'etcd:x:998:\n',
      'etc/agent-token': `${SECRETS.agents}\n`,
      'etc/default/rke2-server': 'RKE2_CNI=cilium\n',
    });
    appendFileSync(
      donor.path('etc/rancher/rke2/config.yaml'),
      `profile: cis\nagent-token-file: ${donor.path('etc/agent-token')}\n`,
    );
    lab.fleet.installation('pi-1').cis.isKernelHardened = true;
    await reconfigure(lab, 'rke2-server', 'cis');
    putFiles(machine, { 'etc/default/rke2-agent': 'HTTPS_PROXY=http://proxy:3128\n' });

    expect(await refusal(lab, 'pi-2')).toContain('kernel.panic=10');
    lab.fleet.installation('pi-2').cis.isKernelHardened = true;
    expect((await promote(lab, 'pi-2')).plan).toContain('etcd user');

    expect(readFileSync(machine.path('etc/passwd'), 'utf8')).toMatch(/^etcd:/);
    expect([setting(lab, 'pi-2', 'profile'), setting(lab, 'pi-2', 'cni')]).toEqual([['cis'], ['cilium']]);
    expect(lab.fleet.service('pi-2').invocation.env.HTTPS_PROXY).toBe('http://proxy:3128');
    expect(lab.fleet.service('pi-2').agentPassword).toBe(SECRETS.agents);
    expectNoSecretsSeen(lab, 'pi-2');
  });
});
