import { z } from 'zod';
import { type Button, button } from '../../src/common/blocks.ts';
import { isFreezeOf } from '../../src/policy/policy.ts';
import { hasActed, hasStopped, type Run, waitOf } from '../../src/runs/api/index.ts';
import { allOf } from '../world.ts';
import * as buttons from './buttons.ts';
import type { Problem } from './problem.ts';
import type { Survey } from './survey.ts';

// The runs that wait for a person, and the trouble that the others cause on purpose. Pure.

const WAITS = {
  'needs attention': 'It has stopped halfway.',
  unanswered: 'Its question has expired.',
  asking: 'Its question is in its thread.',
  paused: 'It is paused.',
  held: 'A freeze, a read-only cluster or a state folder that takes no writes holds it.',
};

export function buttonsForRun(run: Run): Button[] {
  const wait = waitOf(run);
  const show = button(`Show ${run.id}`, `/runs show id:${run.id}`);
  if (wait === 'held')
    return [
      show,
      ...run.scope.clusters.filter((cluster) => isFreezeOf(cluster, run.activity)).map(buttons.unfreeze),
    ];
  if (wait === 'scheduled') return [show, button(`Cancel ${run.id}`, `/runs cancel id:${run.id}`)];
  if (!wait || wait === 'asking') return [show];
  return [
    button(`${wait === 'unanswered' ? 'Ask again in' : 'Resume'} ${run.id}`, `/runs resume id:${run.id}`),
    show,
  ];
}

/** A first plan holds no lock, and expires by itself. */
export function runProblems({ runs, at, config, cluster }: Survey): Problem[] {
  return runs.flatMap((run) => {
    const wait = waitOf(run);
    if (!wait || wait === 'scheduled' || run.prompt?.kind === 'first-plan' || run.cluster !== cluster)
      return [];
    if (wait !== 'needs attention' && at - run.workedAt < config.watch.waitingFor) return [];
    return {
      key: `run/${run.id}`,
      area: 'Runs',
      isBroken: wait === 'needs attention',
      // Its own last message has just pinged its requester.
      patienceMs: wait === 'needs attention' ? config.watch.waitingFor : 0,
      title: `"${run.title}" waits for a person`,
      lines: [
        `${WAITS[wait]} It keeps its locks.`,
        { text: `${run.requester.name} started it`, time: run.createdAt },
      ],
      over: `"${run.title}" no longer waits`,
      buttons: buttonsForRun(run),
    };
  });
}

const recorded = z.array(z.object({ workload: z.string() })).catch([]);

/** The machines, Nodes and workloads that a run has down on purpose, or `*`. One that needs attention no longer has. */
export function disturbedBy(run: Run, cluster: string): string[] {
  if (hasStopped(run) || !run.phases.some(({ steps }) => steps.some(hasActed))) return [];
  const names = run.phases
    .filter(({ status }) => status === 'running' || status === 'recovering')
    .flatMap(({ disturbs, memos }) => [
      ...disturbs,
      ...Object.entries(memos).flatMap(([key, value]) => {
        const node = /^replicas\/(.+)/.exec(key)?.[1];
        return node ? [node, ...recorded.parse(value).map(({ workload }) => workload)] : [];
      }),
    ]);
  if (names.includes(allOf(cluster))) return ['*'];
  return run.scope.clusters.includes(cluster)
    ? names.filter((name) => name !== '*' || run.cluster === cluster)
    : [];
}

/** The problems that this work explains. Trouble on a machine's host is not explained by work on the machine. */
export function expectedAmong(problems: Problem[], disturbed: string[]): Problem[] {
  if (disturbed.includes('*')) return problems;
  const own = problems.filter(({ subjects = [] }) => subjects.some((name) => disturbed.includes(name)));
  return problems.filter(
    (problem) =>
      !problem.isOutage && (own.includes(problem) || own.some(({ key }) => problem.causes?.includes(key))),
  );
}
