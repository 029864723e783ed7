import { createHash } from 'node:crypto';
import { type Block, button, listed, plainText } from '../../../src/common/blocks.ts';
import type { IndexedRun } from '../../../src/state/run-index.ts';
import type { World } from '../../world.ts';
import { type MachineState, stateOf } from './state.ts';
import { type Trail, trailOf } from './trail.ts';

/** So that it fits one message. `/runs show` has them all. */
const MOST_MACHINES_POSTED = 6;

function nextAfter({ request, lastBegun }: Trail, states: MachineState[], most: number): Block[] {
  const remedies = states.flatMap(({ remedy }) => remedy ?? []).slice(0, most);
  // A second rollback would go one runner further back.
  const mayRepeat = request && !(request.details?.isRollback && lastBegun);
  return [...remedies, ...(mayRepeat ? [button('Start over', request.text)] : [])];
}

function describe(trail: Trail, states: MachineState[], most = states.length): Block[] {
  const { id, request, lastBegun } = trail;
  const title = request?.details?.title ?? request?.text;
  return [
    { heading: `${lastBegun ? '🔴' : '🟡'} Run ${id} was lost${title ? `: ${title}` : ''}` },
    'Redis no longer has it, so it will neither go on nor be undone.',
    lastBegun ? `The last step that it began: ${lastBegun}.` : 'It had changed nothing.',
    ...listed(
      { heading: 'Now' },
      states.map(({ text }) => text),
      most,
    ),
    ...nextAfter(trail, states, most),
    ...(states.length > most ? [button('All of it', `/runs show ${id}`)] : []),
  ];
}

async function reportLostRun(world: World, lost: IndexedRun): Promise<Block[][]> {
  const trail = await trailOf(world, lost);
  const { by, details } = trail.request ?? {};
  const isHost = (name: string): number => Number(name in world.config.hosts);
  const names = trail.touched.toSorted((a, b) => isHost(a) - isHost(b));
  const states = await Promise.all(names.map((name) => stateOf(world, trail, name)));
  const inFull = describe(trail, states);
  // The next scheduled run takes its place, and the watch tells if none does.
  const isNews =
    by?.via !== 'schedule' &&
    (await world.notices.postOnce(`lost:${lost.id}`, {
      channel: world.config.discord?.channel ?? details?.channel?.id,
      blocks: describe(trail, states, MOST_MACHINES_POSTED),
      ping: by?.via === 'discord' ? by.id : undefined,
    }));
  await world.client.lost.close(lost.id, trail.cluster, plainText(inFull));
  return isNews ? [inFull] : [];
}

async function reportDamage(world: World, heading: string, problems: string[]): Promise<Block[][]> {
  if (problems.length === 0) return [];
  const blocks = listed({ heading }, problems);
  const topic = `damage:${createHash('sha256').update(problems.join()).digest('hex')}`;
  return (await world.notices.postOnce(topic, { channel: world.config.discord?.channel, blocks }))
    ? [blocks]
    : [];
}

/**
 * Compares the journal with Redis, and tells the channel once of each run that is lost, and of damage to either.
 * Returns what this call has told.
 */
export async function reportLosses(world: World, redisNews: () => string[]): Promise<Block[][]> {
  const lost = await world.client.lost.find();
  return [
    ...(await reportDamage(world, "🔴 Redis's data is damaged", redisNews())),
    ...(await reportDamage(world, '🟡 The journal is damaged', world.client.lost.takeJournalProblems())),
    ...(await Promise.all(lost.map((run) => reportLostRun(world, run)))).flat(),
  ];
}
