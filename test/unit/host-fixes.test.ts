import { expect, test } from 'vitest';
import { FIXES } from '../../jobs/host/fix/fixes.ts';

const fix = FIXES['ssh-user'];
const fileFor = async (name) =>
  name &&
  (await fix.prepare({ config: { hostFixes: { sshUser: { name, keys: ['ssh-ed25519 AAAA'] } } } })).contents;

test.each([
  ['slipway', undefined, true],
  ['slipway', 'standby', true],
  ['slipway', 'slipway', false],
  ['oncall', 'standby', false],
  ['oncall', undefined, false],
])('replacing the user %s with %s would lock Slipway out: %s', async (before, after, isRefused) => {
  const [from, to] = await Promise.all([before, after].map(fileFor));
  const replace = () => fix.requireReplaceable([{ name: 'harv-1', settings: { user: 'slipway' } }], from, to);
  if (isRefused) expect(replace).toThrow('Slipway itself logs in to harv-1 as slipway');
  else expect(replace).not.toThrow();
});
