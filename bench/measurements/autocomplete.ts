import { sleep } from '../../src/common/time.ts';
import { check, DISCORD_DEADLINE, type Measurement, type Row, repeat, timed } from '../measurement.ts';
import { ONE_SERVER } from '../topologies.ts';
import { ExtraNodes } from '../workloads.ts';

const NODES = 100;
/** Slow enough that the bot's list of Nodes goes stale along the way. */
const KEYSTROKE_MS = 60;

export const autocomplete: Measurement = {
  name: 'autocomplete',
  topology: ONE_SERVER,
  rounds: 100,
  async measure(rig, rounds) {
    const { discord, fleet } = rig.lab;
    await new ExtraNodes(rig).growTo(NODES);
    const typing = async (situation: string, name: string): Promise<Row> => ({
      work: `Autocomplete ${situation}`,
      unit: 'ms',
      statistic: 'p99',
      samples: await repeat(rounds, async (round) => {
        await sleep(KEYSTROKE_MS);
        const node = name.slice(0, name.length - (round % 2));
        return await timed(async () => {
          const { choices = [] } = await discord.autocomplete('admin', 'node drain', { node }, 'node');
          check(
            choices.some(({ value }) => value === name),
            `"${node}" did not suggest ${name} ${situation}`,
          );
        });
      }),
      beside: DISCORD_DEADLINE,
      target: { ratio: 0.05 },
    });

    await rig.restartBot();
    const rows = [await typing(`with ${NODES} Nodes, from the bot's start`, 'node-99')];
    // An API server waits for a frozen etcd, so every request hangs. That is worse than being refused.
    fleet.members[0]?.process?.signal('SIGSTOP');
    rows.push(await typing('with the API hanging', 'node-99'));
    await fleet.powerOff('master-1');
    await rig.restartBot();
    rows.push(await typing('with the API down since before the bot started', 'master-1'));
    return rows;
  },
};
