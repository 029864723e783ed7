import { readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { hostsOf } from '../../lab/topology.ts';
import { alternate, check, type Measurement, timed } from '../measurement.ts';
import { SIX_GUESTS } from '../topologies.ts';
import { untilSettled } from '../workloads.ts';

export const update: Measurement = {
  name: 'update',
  topology: SIX_GUESTS,
  rounds: 1,
  async measure(rig, rounds) {
    const { flake, fleet, site } = rig.lab;
    const [guests, hosts] = [flake.guestNames, hostsOf(site.topology)];
    let patchLevel = 100;
    const byCommands = (commands: string[]) => async (): Promise<number> => {
      const kernel = `6.12.${patchLevel++}`;
      for (const guest of guests) await flake.release(guest, 'good');
      for (const host of hosts) await flake.release(host, 'good', { kernel });
      await untilSettled(rig, () => true);
      const ms = await timed(async () => {
        for (const command of commands) await rig.person.carryOut(command);
      });
      for (const [index, runner] of (await flake.build(guests)).entries()) {
        const booted = readlinkSync(join(fleet.microvm(guests[index] ?? '').folder, 'booted'));
        check(booted === runner, `${guests[index]} did not boot the release`);
      }
      for (const host of hosts) {
        const booted = readlinkSync(fleet.machine(host).path('run/booted-system'));
        check(booted === (await flake.buildSystem(host)), `${host} did not boot the release`);
      }
      return ms;
    };
    const [samples, peer] = await alternate(
      rounds,
      byCommands(['/cluster update']),
      byCommands(['/rollout', ...hosts.flatMap((host) => [`/host switch ${host}`, `/host reboot ${host}`])]),
    );
    return [
      {
        work: '/cluster update of six guests, and three hosts with a new kernel',
        unit: 'ms',
        samples,
        beside: { name: '/rollout, then /host switch and /host reboot for each host', samples: peer },
      },
    ];
  },
};
