import { existsSync, readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { chartValues, ingress, isAdmitted } from '../../support/harvester.ts';
import { useLab } from '../../support/lab.ts';
import { labelsOf } from '../../support/messages.ts';
import { harvesterWith } from '../../support/topologies.ts';

const lab = useLab(harvesterWith('ingress-nginx'));

const CHART = 'helmchartconfig/rke2-ingress-nginx --namespace=kube-system';
const HOSTS = ['harv-1', 'harv-2'];
const onHost = (host, path) => readFileSync(lab.fleet.machine(host).path(path), 'utf8');
const standing = async () =>
  Object.fromEntries(
    (await lab.terminal('/cluster advisories')).result.advisories.map(({ cves, status }) => [
      cves[0],
      status,
    ]),
  );
const controllers = async () =>
  (
    await lab.get('pods', '--namespace=kube-system', '--selector=app.kubernetes.io/name=rke2-ingress-nginx')
  ).items.map(({ spec }) => spec.containers[0]);

test("the profile's Harvester is affected by the advisories of 2026, and the answer claims no more than its list", async () => {
  await lab.apply(
    ingress('legacy', { 'rewrite-target': '/app?from=$1' }),
    ingress('regex', {}, 'ImplementationSpecific'),
  );
  const { content } = await lab.ask('/cluster advisories', 'viewer');
  expect(content).toMatch(
    /list is of 2026-11-18. There are others[\s\S]*CVE-2026-42945: affected\n.*\nExposed: shop\/legacy\n[\s\S]*Exposed: shop\/regex/,
  );
  expect(await standing()).toEqual({
    'CVE-2026-123633': 'affected',
    'CVE-2026-13622': 'affected',
    'CVE-2026-53359': 'affected',
    'CVE-2026-42945': 'affected',
    'CVE-2026-1580': 'affected',
    'CVE-2025-1974': 'fixed',
  });
});

describe('a policy', () => {
  test('names the exposed Ingress first, and mitigates only once that is changed', async () => {
    const run = await lab.start('/cluster mitigate cve-2026-40701');
    expect((await run.confirm()).content).toMatch(/can't be updated[\s\S]*shop\/legacy/);
    expect((await run.ends('succeeded')).content).toMatch(
      /CVE-2026-40701: affected[\s\S]*Still exposed[\s\S]*shop\/legacy/,
    );
    await lab.apply(ingress('legacy', { 'rewrite-target': '/app' }));
    expect((await standing())['CVE-2026-42945']).toBe('mitigated');
  });

  test("replaces the article's, which denies a harmless Ingress, and can be undone", async () => {
    const [metadata, group] = [
      { name: 'ingress-nginx-annotation-validation' },
      'admissionregistration.k8s.io/v1',
    ];
    const rule = {
      apiGroups: ['networking.k8s.io'],
      apiVersions: ['v1'],
      operations: ['CREATE'],
      resources: ['ingresses'],
    };
    const unguarded = "!('nginx.ingress.kubernetes.io/auth-method' in object.metadata.annotations)";
    await lab.kubectl('delete', 'ingress/regex', '--namespace=shop');
    await lab.apply(
      {
        apiVersion: group,
        kind: 'ValidatingAdmissionPolicy',
        metadata,
        spec: { matchConstraints: { resourceRules: [rule] }, validations: [{ expression: unguarded }] },
      },
      {
        apiVersion: group,
        kind: 'ValidatingAdmissionPolicyBinding',
        metadata,
        spec: { policyName: metadata.name, validationActions: ['Deny'] },
      },
    );
    await expect.poll(() => isAdmitted(lab, ingress('plain'))).toBe(false);

    const admitted = () =>
      Promise.all(
        [
          ingress('plain'),
          ingress('a', { 'auth-method': 'GET' }),
          ingress('b', { 'auth-proxy-set-headers': 'x' }),
          ingress('c', {}, 'ImplementationSpecific'),
        ].map((one) => isAdmitted(lab, one)),
      );
    expect((await lab.carryOut('/cluster mitigate CVE-2025-15566')).content).toMatch(
      /mitigated\nCVE-2026-24514 has no mitigation/,
    );
    expect(await admitted()).toEqual([true, false, false, false]);
    expect((await lab.carryOut('/cluster mitigate CVE-2026-1580')).content).toContain('in place already');
    await lab.carryOut('/cluster mitigate CVE-2026-24512 undo:true');
    expect(await admitted()).toEqual([true, true, true, true]);
    expect(await lab.names('ingresses', '--all-namespaces')).toEqual(['legacy', 'web']);
  });
});

test("chart values are merged into Harvester's, and each undo takes out only its own", async () => {
  const own = `# Ours.\n${await chartValues(lab)}  image:\n    tag: v1.12.0-hardened6\n`;
  await lab.patch(CHART, { spec: { valuesContent: own } });
  await expect
    .poll(async () => (await controllers()).map(({ image }) => image.replace(/.*:/, '')))
    .toEqual(HOSTS.map(() => 'v1.12.0-hardened6'));
  expect((await standing())['CVE-2025-1974']).toBe('affected');

  await lab.carryOut('/cluster mitigate 2025-1974');
  await lab.carryOut('/cluster mitigate CVE-2026-123007');
  expect(parse(await chartValues(lab)).controller).toMatchObject({
    admissionWebhooks: { port: 8444, enabled: false },
    config: { 'proxy-body-size': '0', 'use-http2': 'false' },
  });
  for (const { args } of await controllers())
    expect(args.join(' ')).toMatch(
      /^(?!.*validating-webhook).*default-ssl-certificate.*enable-annotation-validation=true/,
    );
  expect(await standing()).toMatchObject({ 'CVE-2025-1974': 'mitigated', 'CVE-2026-123633': 'mitigated' });

  await lab.carryOut('/cluster mitigate CVE-2025-1974 undo:true');
  await lab.carryOut('/cluster mitigate CVE-2026-123633 undo:true');
  expect(await chartValues(lab)).toBe(own);
  expect(await lab.names('validatingwebhookconfigurations')).toContain('rke2-ingress-nginx-admission');
  expect((await lab.refusalOf('/cluster mitigate CVE-2026-13622')).content).toContain(
    "Velero's freeze hooks",
  );
});

describe('host fixes', () => {
  const FIXES = ['nested-virtualisation-off', 'pod-security', 'nic-offloads-off', 'disk-wwn', 'ssh-user'];
  const effectOf = async (fix, rest = '') =>
    (await lab.terminal(`/host fix ${fix}${rest}`)).result.hosts.map(({ inEffect }) => inEffect);
  const privileged = (namespace) => ({
    ...{ apiVersion: 'v1', kind: 'Pod', metadata: { name: 'root', namespace } },
    spec: { hostPID: true, containers: [{ name: 'root', image: 'root' }] },
  });
  const disk = () => lab.fleet.hardware('harv-2').disks.all[1];
  const rebootAll = async (message) => {
    const run = lab.runIn(await lab.press(message, 'Reboot them in turn'));
    await expect.poll(() => run.confirmWhatIsAsked('lab'), { timeout: 200_000 }).toBe(true);
    await run.ends('succeeded');
  };

  test('/cluster health sees a disk with no WWN, and offers the fix', async () => {
    Object.assign(disk(), { wwn: null, serial: 'S3Z9' });
    const answer = await lab.ask('/cluster health');
    expect([answer.content, labelsOf(answer)]).toEqual([
      expect.stringContaining("can't see a disk of harv-2"),
      expect.arrayContaining(['Give them WWNs']),
    ]);
  });

  test('pod security is refused while it would keep a VM from starting', async () => {
    const withDevices = (gpus) =>
      lab.patch('vm/wiki', { spec: { template: { spec: { domain: { devices: { gpus } } } } } });
    await withDevices([{ name: 'gpu', deviceName: 'nvidia.com/A2' }]);
    expect((await lab.refusalOf('/host fix pod-security')).content).toMatch(
      /default\/wiki could not start[\s\S]*exemptNamespaces/,
    );
    await withDevices(null);
  });

  test('each is written, takes effect at the reboot that it offers, and is read back from the hosts', async () => {
    for (const fix of FIXES.slice(1)) await lab.carryOut(`/host fix ${fix}`);
    const end = await lab.carryOut('/cluster mitigate CVE-2026-53359');
    expect(end.content).toContain('Not in effect, until a reboot, on harv-1 and harv-2');
    expect([(await standing())['CVE-2026-53359'], await isAdmitted(lab, privileged('shop'))]).toEqual([
      'affected',
      true,
    ]);

    await rebootAll(end);
    for (const fix of FIXES)
      expect([fix, await effectOf(fix)]).toEqual([fix, fix === 'pod-security' ? [true] : [true, true]]);
    expect((await standing())['CVE-2026-53359']).toBe('mitigated');
    expect([
      await isAdmitted(lab, privileged('shop')),
      await isAdmitted(lab, privileged('longhorn-system')),
    ]).toEqual([false, true]);
    expect(lab.fleet.installation('harv-1').apiServerArguments[0]).toContain('audit-policy-file');
    expect([
      disk().wwn,
      onHost('harv-2', 'sys/module/kvm_intel/parameters/nested'),
      onHost('harv-1', 'etc/passwd'),
    ]).toEqual(['fake.S3Z9', 'N\n', expect.stringContaining('oncall:')]);
  });

  test('an edit is not done while only the old status looks done', async () => {
    await lab.restartBot((_, cluster) => Object.assign(cluster.hostFixes.sshUser, { name: 'standby' }));
    lab.fleet.harvester.nodeManager.lagMs = 6000;
    await lab.carryOut('/host fix ssh-user');
    for (const host of HOSTS) expect(onHost(host, 'oem/99_slipway_ssh_user.yaml')).toContain('standby');
    lab.fleet.harvester.nodeManager.lagMs = 800;
  });

  test('a removal reaches every host, and the persistent files too', async () => {
    expect((await lab.carryOut('/host fix disk-wwn remove:true dry-run:true')).content).toMatch(
      /That is sd\w of harv-2/,
    );
    let end;
    for (const fix of FIXES.toReversed()) end = await lab.carryOut(`/host fix ${fix} remove:true`);
    expect(end.content).toContain('Still in effect, until a reboot, on harv-1 and harv-2');
    expect(await lab.names('cloudinits')).toEqual([]);
    expect(
      HOSTS.filter((host) => existsSync(lab.fleet.machine(host).path('oem/99_disable_offloads.yaml'))),
    ).toEqual([]);
    await rebootAll(end);
    for (const fix of FIXES)
      expect([fix, await effectOf(fix, ' remove:true')]).toEqual([
        fix,
        fix === 'pod-security' ? [false] : [false, false],
      ]);
    expect(await isAdmitted(lab, privileged('shop'))).toBe(true);
  });

  test("with a host down, it can't tell, and removes nothing that the host would keep", async () => {
    await lab.carryOut('/host fix disk-wwn');
    await lab.fleet.powerOff('harv-2');
    await expect.poll(async () => (await lab.node('harv-2')).ready).toBe(false);
    expect((await lab.carryOut('/host fix nic-offloads-off')).content).toContain("Can't tell on harv-2");
    expect((await lab.refusalOf('/host fix disk-wwn remove:true')).content).toContain(
      'would keep the fix for good',
    );
  });
});
