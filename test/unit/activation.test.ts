import { expect, test } from 'vitest';
import { changedInhibitors } from '../../src/nix/nixos.ts';
import { failedUnitsOf } from '../../src/nix/test-activation.ts';
import { guestsAmong, parseUnitList, parseUnitNames } from '../../src/nix/units.ts';

const FAILED = 'warning: the following units failed: a.service, b.mount';

test.each([
  ['success', 0, [], []],
  ['failed units', 4, ['Failed to start a.service', FAILED], ['a.service', 'b.mount']],
  ['a job that failed on a dependency', 4, ['Failed to start c.service'], ['c.service']],
  ['a job that was turned down', 4, ['Failed to restart c.service: Unit is masked'], ['c.service']],
  [
    'a quoted journal',
    4,
    [FAILED, 'Jan 05 host systemd[1]: Failed to start x.service'],
    ['a.service', 'b.mount'],
  ],
  [
    "a user's unit",
    4,
    ['Failed to start user unit d.service', 'warning: user activation for ann failed'],
    [],
  ],
  ['a failed script behind failed units', 4, ['Failed to run activate script', FAILED], undefined],
  ['a held lock', 11, ['Could not acquire lock'], undefined],
])("an activation's blame: %s", (_, code, lines, units) => {
  expect(failedUnitsOf({ code, stdout: lines.join('\n') })).toEqual(units);
});

test.each([
  ['{"dbus":"dbus","init":"1"}', '{"dbus":"broker","init":"1"}', ['dbus: dbus → broker']],
  ['{"dbus":"dbus"}', '{"dbus":""}', ['dbus: dbus → ']],
  ['{"old":"1"}', '{"new":"1"}', []],
  ['', '{"dbus":"broker"}', []],
  ['/nix/store/a-systemd-258', '{"dbus":"broker"}', []],
])('switch inhibitors from %s to %s', (from, to, changes) => {
  expect(changedInhibitors(from, to)).toEqual(changes);
});

test('a unit is failing if it has failed or waits to be restarted', () => {
  const output = [
    '-.mount              loaded    active     mounted      Root Mount',
    '● backup.service     not-found failed     failed       backup.service',
    'microvm@a.service    loaded    activating auto-restart MicroVM a',
    'microvm@b.service    loaded    inactive   dead         start MicroVM b',
  ].join('\n');
  expect(parseUnitList(output)).toEqual([
    { name: '-.mount', isStopped: false, isFailing: false },
    { name: 'backup.service', isStopped: true, isFailing: true },
    { name: 'microvm@a.service', isStopped: false, isFailing: true },
    { name: 'microvm@b.service', isStopped: true, isFailing: false },
  ]);
});

test("dependents are read as systemctl quotes them, and only a guest's own unit names a guest", () => {
  const output = String.raw`RequiredBy=microvm@a.service "srv-my\\x2ddata.mount"
BoundBy=

ConsistsOf=microvm-virtiofsd@b.service install-microvm-b.service`;
  const units = parseUnitNames(output);
  expect(units).toEqual([
    'microvm@a.service',
    String.raw`srv-my\x2ddata.mount`,
    'microvm-virtiofsd@b.service',
    'install-microvm-b.service',
  ]);
  expect(guestsAmong(units)).toEqual(['a']);
});
