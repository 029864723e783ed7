import { afterEach, describe, expect, test } from 'vitest';
import { backupIn, dataOf, getInstance, getVm, VELERO, writeData } from '../../support/harvester.ts';
import { useLab } from '../../support/lab.ts';
import { labelsOf } from '../../support/messages.ts';
import { harvesterWith } from '../../support/topologies.ts';

const lab = useLab(harvesterWith('velero'));

const LOCATION = `backupstoragelocation/default ${VELERO}`;
const velero = () => lab.fleet.harvester.velero;
const isFrozen = async (vm) => (await getInstance(lab, vm)).status.fsFreezeStatus === 'frozen';
const backUp = async (what = 'default') => backupIn(await lab.carryOut(`/backup create ${what}`));
const failedIn = ({ content }) => /backup (\S+) ended/.exec(content)[1];
const scaleVelero = async (replicas) => {
  await lab.kubectl('scale', 'deployment/velero', VELERO, `--replicas=${replicas}`);
  await expect
    .poll(async () => (await lab.get('deployment/velero', VELERO)).status.readyReplicas ?? 0)
    .toBe(replicas);
};

afterEach(() => {
  Object.assign(velero().faults, {
    slowToFreeze: new Set(),
    unsafeVms: new Set(),
    failingTransfers: new Set(),
    snapshotMs: 300,
    transferMs: 800,
  });
  velero().isBucketOutOfReach = false;
});

describe('the plan prints the fix for', () => {
  const expectFix = async (pattern) =>
    expect((await lab.refusalOf('/backup create default')).content).toMatch(pattern);

  test('a storage location that is read-only or unavailable', async () => {
    await lab.patch(LOCATION, { spec: { accessMode: 'ReadOnly' } });
    await expectFix(/is read-only[\s\S]*"accessMode":"ReadWrite"/);
    await lab.patch(LOCATION, {
      spec: { accessMode: 'ReadWrite' },
      status: { phase: 'Unavailable', message: 'AccessDenied' },
    });
    await expectFix(/Unavailable \(AccessDenied\)/);
    await lab.patch(LOCATION, { status: { phase: 'Available', message: null } });
  });

  test('a snapshot class that Velero would not find, and that fix works', async () => {
    await lab.kubectl(
      'label',
      'volumesnapshotclass',
      'longhorn-snapshot',
      'velero.io/csi-volumesnapshot-class-',
    );
    const { content } = await lab.refusalOf('/backup create default');
    await lab.kubectl(.../^kubectl (label .*)$/m.exec(content)[1].split(' '));
    await lab.carryOut('/backup create default dry-run:true');
  });

  test('a missing plugin', async () => {
    const { initContainers } = (await lab.get('deployment/velero', VELERO)).spec.template.spec;
    const withPlugins = (some) =>
      lab.patch(`deployment/velero ${VELERO}`, { spec: { template: { spec: { initContainers: some } } } });
    await withPlugins(null);
    await expectFix(/lacks the KubeVirt plugin[\s\S]*plugin add \S+kubevirt-velero-plugin:v0.8.0/);
    await withPlugins(initContainers);
    await lab.kubectl('rollout', 'status', 'deployment/velero', VELERO);
    expect(await lab.names('backups.velero.io', VELERO)).toEqual([]);
  });
});

describe('a backup', () => {
  test('shows its bytes, and says which guest was really frozen', async () => {
    await lab.addVm({ name: 'mail', on: 'harv-1', hasDisk: true, lacksAgent: true });
    velero().faults.transferMs = 8000;
    const run = await lab.start('/backup create default');
    expect((await run.confirm()).content).toContain('mail has no guest agent');
    await expect.poll(() => run.cards[0].content).toMatch(/[\d.]+ GiB of 10 GiB/);
    const end = await run.ends('succeeded');
    expect(end.content).toMatch(
      /10 GiB of 2 volumes[\s\S]*Frozen for the snapshot: wiki.\n⚠️ mail was not frozen: it has no guest agent/,
    );
    expect(lab.fleet.harvester.virtApi.freezes).toEqual(['default/wiki']);
    const { spec, status } = await lab.get('backups.velero.io', backupIn(end), VELERO);
    expect([spec.snapshotMoveData, status.phase, status.hookStatus.hooksAttempted]).toEqual([
      true,
      'Completed',
      4,
    ]);
    expect((await lab.press(end, 'Show the backup')).content).toMatch(
      /mail was not frozen[\s\S]*default\/wiki-disk, 5 GiB/,
    );
  });

  test('whose freeze times out thaws the guest long before its data has moved, even in a freeze of the cluster', async () => {
    Object.assign(velero().faults, { slowToFreeze: new Set(['wiki']), snapshotMs: 5000, transferMs: 10_000 });
    const run = await lab.start('/backup create default wiki');
    await run.confirm();
    await expect.poll(() => isFrozen('wiki')).toBe(true);
    await lab.carryOut('/freeze holidays');
    await expect.poll(() => isFrozen('wiki')).toBe(false);
    expect((await lab.get('datauploads', VELERO)).items.map(({ status }) => status.phase)).toContain(
      'InProgress',
    );
    expect((await run.ends('failed')).content).toMatch(
      /ended PartiallyFailed[\s\S]*wiki was not frozen: its freeze hook failed/,
    );
    await lab.carryOut('/unfreeze');
  });

  test('that is cancelled while its guest is frozen thaws it, and stops its uploads', async () => {
    Object.assign(velero().faults, { slowToFreeze: new Set(['wiki']), snapshotMs: 3000, transferMs: 20_000 });
    const run = await lab.start('/backup create default/wiki');
    await run.confirm();
    await expect.poll(() => isFrozen('wiki')).toBe(true);
    await lab.ask(`/runs cancel ${run.id}`);
    await run.ends('cancelled');
    const uploads = await lab.get(
      'datauploads',
      VELERO,
      `--selector=velero.io/backup-name=default-wiki-${run.id}`,
    );
    expect([await isFrozen('wiki'), uploads.items.map(({ status }) => status.phase)]).toEqual([
      false,
      ['Canceled'],
    ]);
    expect((await lab.get('secret/wiki-cloudinit')).metadata.labels).toBeUndefined();
  });

  test('that lists a VM which the plugin rejected does not hold it, and may not replace it', async () => {
    velero().faults.unsafeVms.add('mail');
    const end = await lab.carryOut('/backup create default', { state: 'failed' });
    expect(end.content).toContain('It lacks:\n• the VM mail');
    const { uid } = (await getVm(lab, 'mail')).metadata;
    expect((await lab.terminal(`/backup restore ${failedIn(end)} vm:mail`)).code).not.toBe(0);
    expect((await getVm(lab, 'mail')).metadata.uid).toBe(uid);
  });

  test('that lacks a disk fails, names it, and may not replace the VM', async () => {
    velero().faults.failingTransfers.add('mail-disk');
    const end = await lab.carryOut('/backup create default', { state: 'failed' });
    expect(end.content).toMatch(/It lacks:\n• the data of mail-disk \(data path failed: no space/);
    expect((await lab.ask(`/backup show ${failedIn(end)}`)).content).toContain(
      'lacks the data of:\n• default/mail-disk',
    );
    expect((await lab.refusalOf(`/backup restore ${failedIn(end)}`)).content).toContain(
      "lacks the data of mail-disk, so it can't replace mail",
    );

    velero().isBucketOutOfReach = true;
    expect((await lab.carryOut('/backup create default', { state: 'failed' })).content).toContain(
      'the data of mail-disk',
    );
  });
});

describe('a restore', () => {
  test('into another namespace makes a copy with its own MAC address and firmware UUID', async () => {
    const end = await lab.carryOut(`/backup restore ${await backUp('default wiki')} staging`);
    const [original, copy] = [await getVm(lab, 'wiki'), await getVm(lab, 'wiki', 'staging')];
    expect(copy.spec.template.spec.domain.firmware.uuid).not.toBe(
      original.spec.template.spec.domain.firmware.uuid,
    );
    expect([
      await lab.names('vms', '--namespace=staging'),
      await lab.names('secrets', '--namespace=staging'),
    ]).toEqual([['wiki'], ['wiki-cloudinit']]);
    expect((await lab.get('pvc/wiki-disk', '--namespace=staging')).metadata.annotations).not.toHaveProperty([
      'harvesterhci.io/volumeForVirtualMachine',
    ]);
    expect((await lab.get('restores.velero.io', VELERO)).items[0].spec.excludedResources).toEqual([
      'virtualmachineimages.harvesterhci.io',
    ]);

    expect(labelsOf(end)).toContain('Start staging/wiki');
    await lab.carryOut('/vm start staging/wiki');
    const macOf = async (namespace) => (await getInstance(lab, 'wiki', namespace)).status.interfaces[0].mac;
    expect(await macOf('staging')).not.toBe(await macOf('default'));
    expect(await dataOf(lab, 'wiki', 'staging')).toBe('the data of wiki');
  });

  test('over one live VM waits for the typed name, keeps its identity, and reports what it skipped', async () => {
    const backup = await backUp();
    const [wiki, mail, { domain }] = [
      await lab.vm('wiki'),
      await lab.vm('mail'),
      (await getVm(lab, 'wiki')).spec.template.spec,
    ];
    for (const vm of ['wiki', 'mail']) await writeData(lab, vm, 'newer');

    const cancelled = await lab.start(`/backup restore ${backup} vm:wiki`, 'operator');
    await cancelled.confirm({ user: 'operator' });
    const question = await cancelled.prompt();
    expect(question.content).toContain('• Delete the VM default/wiki\n• Delete the volume default/wiki-disk');
    expect(
      (await cancelled.press(question, 'Confirm replacement', { user: 'operator', typed: 'wiki' })).content,
    ).toContain('admin');
    await cancelled.press(question, 'Cancel');
    await cancelled.ends('cancelled');
    expect([await lab.vm('wiki'), await lab.names('configmaps', VELERO)]).toEqual([wiki, []]);

    const end = await lab.carryOut(`/backup restore ${backup} vm:wiki`, { typed: 'wiki' });
    expect(end.content).toMatch(
      /Skipped, since they exist:[\s\S]*PersistentVolumeClaim mail-disk[\s\S]*VirtualMachine mail/,
    );
    expect([await dataOf(lab, 'wiki'), await dataOf(lab, 'mail'), await lab.vm('mail')]).toEqual([
      'the data of wiki',
      'newer',
      mail,
    ]);
    expect((await getVm(lab, 'wiki')).spec.template.spec.domain).toEqual(domain);
  });

  test("replaces nothing when the bucket can't be read, and brings back what is missing", async () => {
    const backup = await backUp();
    const wiki = await lab.vm('wiki');
    await lab.kubectl('delete', 'vm/mail');
    expect((await lab.carryOut(`/backup restore ${backup} dry-run:true`)).content).toContain(
      'mail-disk exists, so it keeps its present data',
    );
    await lab.kubectl('delete', 'pvc/mail-disk');
    velero().isBucketOutOfReach = true;
    expect((await lab.carryOut(`/backup restore ${backup}`)).content).toMatch(
      /Running: default\/mail.\n.*can't read the bucket to see what was skipped/,
    );
    expect([await lab.vm('wiki'), await dataOf(lab, 'mail')]).toEqual([wiki, 'newer']);
  });

  test("from someone's backup of two namespaces asks which, and replaces all its VMs for the namespace's name", async () => {
    await lab.apply({
      ...{ apiVersion: 'velero.io/v1', kind: 'Backup', metadata: { name: 'two', namespace: 'velero' } },
      spec: { includedNamespaces: ['default', 'staging'], snapshotMoveData: true },
    });
    await expect
      .poll(async () => (await lab.get('backups.velero.io/two', VELERO)).status?.phase)
      .toBe('Completed');
    const vms = [['wiki'], ['mail'], ['wiki', 'staging']];
    const allData = () => Promise.all(vms.map(([name, namespace]) => dataOf(lab, name, namespace)));
    const [wiki, mail] = await allData();
    for (const [name, namespace] of vms) await writeData(lab, name, 'newest', namespace);

    expect((await lab.refusalOf('/backup restore two')).content).toMatch(
      /two has several namespaces: .*staging.*Name one with from/,
    );
    await lab.carryOut('/backup restore two from:default', { typed: 'default' });
    expect(await allData()).toEqual([wiki, mail, 'newest']);
  });

  test("over a VM deletes its disk's DataVolume, which would make the disk again, and no other", async () => {
    const [group, plural] = ['cdi.kubevirt.io', 'datavolumes'];
    const schema = { openAPIV3Schema: { type: 'object' } };
    await lab.apply({
      ...{ apiVersion: 'apiextensions.k8s.io/v1', kind: 'CustomResourceDefinition' },
      metadata: { name: `${plural}.${group}` },
      spec: {
        ...{ group, scope: 'Namespaced', names: { plural, kind: 'DataVolume' } },
        versions: [{ name: 'v1beta1', served: true, storage: true, schema }],
      },
    });
    await lab.kubectl('wait', '--for=condition=Established', `crd/${plural}.${group}`);
    for (const name of ['mail-disk', 'wiki-disk', 'probe'])
      await lab.apply({ apiVersion: `${group}/v1beta1`, kind: 'DataVolume', metadata: { name } });
    // An orphaning deletion needs the garbage collector, which finds a new kind only every 30 s.
    await lab.kubectl('delete', `${plural}/probe`, '--cascade=orphan', '--wait=false');
    await expect.poll(() => lab.names(plural)).not.toContain('probe');

    await lab.carryOut('/backup restore two from:default vm:mail', { typed: 'mail' });
    expect(await lab.names(plural)).toEqual(['wiki-disk']);
  });

  test('whose data does not arrive fails, and names the volume', async () => {
    const backup = await backUp('default mail');
    velero().faults.failingTransfers.add('mail-disk');
    expect((await lab.carryOut(`/backup restore ${backup} broken`, { state: 'failed' })).content).toMatch(
      /ended PartiallyFailed[\s\S]*did not arrive:\n• mail-disk/,
    );
  });
});

test('a deletion is refused on a read-only location, and takes the restores with it', async () => {
  const backup = (await lab.get('restores.velero.io', VELERO)).items[0].spec.backupName;
  await lab.patch(LOCATION, { spec: { accessMode: 'ReadOnly' } });
  expect((await lab.refusalOf(`/backup delete ${backup}`)).content).toContain('read-only');
  await lab.patch(LOCATION, { spec: { accessMode: 'ReadWrite' } });
  expect((await lab.ask('/backup list', 'viewer')).content).toContain(backup);
  await lab.carryOut(`/backup delete ${backup}`, { typed: backup });
  expect(velero().stored).not.toContain(backup);
  expect(
    (await lab.get('restores.velero.io', VELERO)).items.map(({ spec }) => spec.backupName),
  ).not.toContain(backup);
});

test('the watch reports a scheduled backup that is overdue, then one that failed, then the recovery', async () => {
  const dueAgain = () =>
    lab.patch(`schedule/nightly ${VELERO}`, {
      status: { lastBackup: new Date(Date.now() - 50 * 3600_000).toISOString() },
    });
  const told = (text) => expect.poll(() => lab.notices.join('\n')).toContain(text);
  await scaleVelero(0);
  await lab.apply({
    ...{ apiVersion: 'velero.io/v1', kind: 'Schedule', metadata: { name: 'nightly', namespace: 'velero' } },
    spec: { schedule: '@daily', template: { includedNamespaces: ['default'], snapshotMoveData: true } },
  });
  await dueAgain();
  await told('The scheduled backup nightly is overdue');
  velero().faults.failingTransfers.add('wiki-disk');
  await scaleVelero(1);
  await told('The scheduled backup nightly failed');
  velero().faults.failingTransfers.clear();
  await dueAgain();
  await told('The backup schedule nightly is in order again');
});

describe('with no Velero', () => {
  test("the same commands use Harvester's own backups, which need a target", async () => {
    const kinds = (await lab.names('crds')).filter((name) => name.endsWith('.velero.io'));
    await lab.kubectl('delete', 'crds', ...kinds);
    const refusal = await lab.refusalOf('/backup create default wiki');
    expect([refusal.content, labelsOf(refusal)]).toEqual([
      expect.stringContaining('no backup target'),
      expect.arrayContaining(['Take a snapshot']),
    ]);

    await lab.patch('settings.harvesterhci.io/backup-target', { value: '{"type":"s3","bucketName":"vms"}' });
    const backup = await backUp('default wiki');
    expect(
      (await lab.get('virtualmachinebackups')).items.map(({ spec, status }) => [
        spec.type,
        status.readyToUse,
      ]),
    ).toEqual([['backup', true]]);
    expect((await lab.ask(`/backup show ${backup}`)).content).toContain("Harvester's backup of wiki");

    await lab.kubectl('create', 'namespace', 'copies');
    await lab.carryOut(`/backup restore ${backup} copies`);
    expect([
      await dataOf(lab, 'wiki', 'copies'),
      (await getVm(lab, 'wiki', 'copies')).spec.template.spec.domain.devices.interfaces,
    ]).toEqual(['the data of wiki', [{ name: 'default' }]]);
    await lab.carryOut(`/backup delete ${backup}`, { typed: backup.split('/')[1] });
    expect(await lab.names('virtualmachinebackups')).toEqual([]);
  });

  test('a VM that was deleted comes back with its data and its MAC address', async () => {
    const macOf = async () => (await getInstance(lab, 'wiki')).status.interfaces[0].mac;
    await writeData(lab, 'wiki', 'precious');
    const [backup, mac] = [await backUp('default wiki'), await macOf()];
    await lab.kubectl('delete', 'vm/wiki', 'pvc/wiki-disk');
    expect((await lab.carryOut(`/backup restore ${backup}`)).content).toContain('Running: default/wiki');
    expect([await dataOf(lab, 'wiki'), await macOf()]).toEqual(['precious', mac]);
  });

  test('a snapshot stays in its namespace, and a failure names its VM', async () => {
    expect(
      (await lab.refusalOf(`/backup restore ${await backUp('default wiki type:snapshot')} copies`)).content,
    ).toContain('only be restored in its own namespace');
    lab.fleet.harvester.vmBackups.failsFor.add('mail');
    expect((await lab.carryOut('/backup create default', { state: 'failed' })).content).toContain(
      'mail: failed to take a snapshot',
    );
  });
});
