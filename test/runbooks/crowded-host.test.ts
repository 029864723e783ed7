import { expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { etcdOnly, server } from '../support/topologies.ts';

const lab = useLab(etcdOnly(server(1), server(2, { host: 'host-a' }), server(3)));

test('/guest list warns that one host carries a quorum', async () => {
  expect((await lab.ask('/guest list')).content).toMatch(/host-a\*\*\n⚠️ It carries a quorum of etcd[^⚠]*$/);
});

test.each(['/host reboot host-a', '/host switch host-a'])(
  '%s is refused, although each guest alone could restart',
  async (command) => {
    for (const guest of ['master-1', 'master-2']) await lab.flake.release(guest, 'good');
    const before = [lab.fleet.machine('host-a').bootId, lab.systemOf('host-a')];
    expect((await (await lab.start(command)).ends('refused')).content).toContain(
      'Without master-1 and master-2, 1 of 3 voters is healthy',
    );
    expect([lab.fleet.machine('host-a').bootId, lab.systemOf('host-a')]).toEqual(before);
  },
);
