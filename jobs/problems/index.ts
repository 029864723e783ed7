import { applicationProblems } from './applications.ts';
import { backupProblems } from './backups.ts';
import * as buttons from './buttons.ts';
import { certificateProblems } from './certificates.ts';
import { controlPlaneProblems } from './control-plane.ts';
import { machineProblems } from './machines.ts';
import { oldServerProblems } from './old-servers.ts';
import type { Problem } from './problem.ts';
import { runProblems } from './runs.ts';
import type { Survey } from './survey.ts';

/** It was shut down or retired, and is as silent as that should make it. */
export const isAtRest = ({ rest, nodes }: Survey): boolean => rest !== undefined && !nodes;

function upWithoutStart({ cluster, rest }: Survey): Problem[] {
  if (rest !== 'shut-down') return [];
  return [
    {
      key: `${cluster}/shutdown`,
      area: 'Hosts',
      isBroken: false,
      title: `${cluster} is up, but its shutdown was never undone`,
      lines: ['What the shutdown stopped is still off, and an outage would go unreported.'],
      over: "The shutdown's record is gone",
      buttons: [buttons.startCluster(cluster)],
    },
  ];
}

export function problemsIn(survey: Survey): Problem[] {
  const rules = isAtRest(survey)
    ? [runProblems]
    : [
        certificateProblems,
        oldServerProblems,
        machineProblems,
        controlPlaneProblems,
        applicationProblems,
        backupProblems,
        upWithoutStart,
        runProblems,
      ];
  return rules.flatMap((rule) => rule(survey));
}
