import { inject, test } from 'vitest';
import { sweep } from './crash-sweep.ts';
import { useLab } from './lab.ts';
import { playScenario } from './play-scenario.ts';

function playUndisturbed({ topology, scenarios, adjust }) {
  const lab = useLab(topology, adjust && ((config) => adjust(config, config.clusters.lab)));
  test.each(scenarios.map((scenario) => [scenario.title, scenario]))(
    '%s keeps the rules, and does its job',
    (_, scenario) => playScenario(lab, scenario),
  );
}

/**
 * Each file in test/scenarios exports one group, whose scenarios run in order on one lab. A scenario is one story
 * of a changing runbook: `prepare` returns the command, and `check` looks at the cluster afterwards.
 *
 * The file is itself a test. The `runbooks` project plays it undisturbed, and `full` with the crash sweep.
 * The unit tests only read it, and fail if a runbook has no scenario.
 */
export function scenarioGroup(group) {
  if (inject('scenarios') === 'undisturbed') playUndisturbed(group);
  if (inject('scenarios') === 'killed') sweep(group);
  return group;
}
