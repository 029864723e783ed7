import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { requireDistinctDisks, requireSameDisks } from '../../jobs/host/install/same-disks.ts';
import { lockOutsIn } from '../../src/nix/extra-files.ts';
import { checkInstallFiles } from '../../src/nix/nixos-anywhere.ts';

describe('the disk that a layout names', () => {
  const disk = (name, rest) => ({
    name,
    size: 100,
    serial: null,
    wwn: null,
    ptuuid: null,
    uuid: null,
    ...rest,
  });
  const planned = (system, other) => ({
    bootId: 'old',
    erased: [disk('sda', system)],
    spared: [disk('sdb', other)],
  });
  const check = ([system, other], now, { device = '/dev/sda', bootId = 'installer' } = {}) =>
    requireSameDisks([device], planned(system, other), { bootId, erased: [disk('sda', now)], spared: [] });

  test.each([
    ['serial numbers', { serial: 'A' }, { serial: 'B' }],
    ['sizes', {}, { size: 200 }],
    ['WWNs', { wwn: '1' }, { wwn: '2' }],
    ['WWNs, behind one serial number', { serial: 'USB', wwn: '1' }, { serial: 'USB', wwn: '2' }],
    ['serial numbers, behind one WWN', { serial: 'A', wwn: '0' }, { serial: 'B', wwn: '0' }],
    ['partition tables', { ptuuid: 'a' }, { ptuuid: 'b' }],
    ['filesystems', { uuid: 'a' }, { uuid: 'b' }],
  ])('is told from another by their %s', (_, system, other) => {
    expect(() => requireDistinctDisks(['/dev/sda'], planned(system, other))).not.toThrow();
    expect(() => check([system, other], system)).not.toThrow();
    expect(() => check([system, other], other)).toThrow('was not erased');
  });

  test('is still known when its contents have changed, or another lsblk says more', () => {
    expect(() =>
      check([{ serial: 'A', ptuuid: 'a' }, { serial: 'B' }], { serial: 'A', wwn: '1', ptuuid: 'c' }),
    ).not.toThrow();
  });

  test('is not one that the plan never saw', () => {
    expect(() => check([{ serial: 'A' }, { serial: 'B' }], { serial: 'C' })).toThrow('was not erased');
  });

  test('is told from its twin only within one boot, or by its socket', () => {
    const device = '/dev/disk/by-path/pci-0000:00:05.0';
    expect(() => requireDistinctDisks(['/dev/sda'], planned({}, {}))).toThrow("can't be told from sdb");
    expect(() => requireDistinctDisks([device], planned({}, {}))).not.toThrow();
    expect(() => check([{}, {}], {})).toThrow('was not erased');
    expect(() => check([{}, {}], {}, { bootId: 'old' })).not.toThrow();
    expect(() => check([{}, {}], {}, { device })).not.toThrow();
  });
});

describe('extra files', () => {
  const lockOuts = (modes) =>
    lockOutsIn(Object.entries(modes).map(([path, mode]) => ({ path, mode, isLink: mode === 'link' })));

  test.each([
    [{ 'etc/ssh/ssh_host_ed25519_key': 0o444 }, 'chmod 600'],
    [{ 'persist/etc/ssh/ssh_host_rsa_key': 0o640 }, 'chmod 600'],
    [{ 'etc/ssh/ssh_host_ed25519_key': 'link' }, 'is a link'],
    [{ etc: 0o775 }, 'chmod go-w'],
    [{ root: 0o770 }, 'chmod go-w'],
    [{ 'root/.ssh/authorized_keys': 0o664 }, 'chmod go-w'],
    [{ 'etc/ssh': 0o700 }, 'chmod o+rx'],
    [{ 'etc/ssh/authorized_keys.d/ops': 0o600 }, 'chmod o+r.'],
    [{ 'home/ops/.ssh': 0o700, 'home/ops/.ssh/authorized_keys': 0o644 }, 'chmod o+rx'],
  ])('%j would lock logins out', (modes, fix) => {
    expect(lockOuts(modes)).toEqual([expect.stringContaining(fix)]);
  });

  test('may be as private as sshd allows', () => {
    expect(
      lockOuts({
        etc: 0o755,
        'etc/localtime': 'link',
        'etc/ssh/ssh_host_ed25519_key': 0o600,
        'etc/ssh/ssh_host_ed25519_key.pub': 0o644,
        'etc/ssh/authorized_keys.d/root': 0o600,
        'root/.ssh': 0o700,
        'root/.ssh/authorized_keys': 0o600,
        'home/ops/.ssh': 0o700,
        'var/lib/secrets': 0o700,
      }),
    ).toEqual([]);
  });

  test('are judged by the modes of their folders too', async () => {
    const extraFiles = mkdtempSync(join(tmpdir(), 'slipway-test-'));
    onTestFinished(() => rmSync(extraFiles, { recursive: true }));
    mkdirSync(join(extraFiles, 'etc'), { mode: 0o700 });
    writeFileSync(join(extraFiles, 'etc/token'), 'secret');
    await expect(checkInstallFiles({ extraFiles, diskEncryptionKeys: {} })).rejects.toThrow(
      'etc has mode 700',
    );
  });
});
