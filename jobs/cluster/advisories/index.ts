import { z } from 'zod';
import { type Block, button, listedInFull } from '../../../src/common/blocks.ts';
import { firstFew } from '../../../src/common/format.ts';
import type { Runbook } from '../../world.ts';
import { ADVISORIES, type Advisory, LIST_DATE } from './list.ts';
import { scanCluster } from './scan.ts';
import { type Scan, STATUSES, type Verdict, verdictOn } from './verdict.ts';

const input = z.object({ cluster: z.string() });

const MARKS = { affected: '🔴', "can't tell": '🟡', mitigated: '🟢', fixed: '🟢' };

type Row = Verdict & { advisory: Advisory };

export const describeVerdict = ({ cves }: Advisory, { status }: Verdict): string =>
  `${MARKS[status]} ${cves[0]}: ${status}`;

export const listExposed = ({ exposed }: Pick<Verdict, 'exposed'>): string[] =>
  exposed.map(({ ingress, by }) => `${ingress} (${by})`);

function describeInFull({ advisory, ...verdict }: Row): Block[] {
  const { title, published, cves, harvester, mitigation } = advisory;
  return [
    { heading: `${title}, ${published}` },
    `${cves.join(', ')}: ${verdict.status}. ${verdict.why}`,
    ...listedInFull('Exposed Ingresses:', listExposed(verdict)),
    harvester.fixedIn
      ? `Harvester has the fix from ${harvester.fixedIn}.`
      : 'The list names no fixed release.',
    ...(mitigation.kind === 'by-hand' ? [`Slipway doesn't apply its policy. ${mitigation.why}`] : []),
  ];
}

/** Whether /cluster mitigate has anything left to do there. */
function canMitigate({ advisory: { mitigation }, status }: Row, scan: Scan): boolean {
  if (status === 'fixed' || status === 'mitigated' || mitigation.kind === 'by-hand') return false;
  if (mitigation.kind === 'host-fix') return scan.harvester !== undefined;
  return mitigation.kind === 'policy'
    ? !scan.policies.includes(mitigation.name)
    : scan.controllers.some(({ isRke2s }) => isRke2s);
}

export const clusterAdvisories: Runbook<z.output<typeof input>> = {
  name: 'cluster-advisories',
  version: 1,
  kind: 'read',
  input,
  title: () => 'Check the advisories',

  async run({ world }, { cluster }) {
    const scan = await scanCluster(world, world.cluster(cluster));
    const rows = ADVISORIES.map((advisory): Row => ({ advisory, ...verdictOn(advisory, scan) })).sort(
      (a, b) => STATUSES.indexOf(a.status) - STATUSES.indexOf(b.status),
    );
    return {
      blocks: [
        { heading: `Advisories · ${cluster}` },
        `Slipway's list is of ${LIST_DATE}. There are others, and later ones.`,
        ...rows.flatMap((row) => [
          describeVerdict(row.advisory, row),
          ...(row.status === 'fixed' ? [] : [row.advisory.title]),
          ...(row.exposed.length > 0
            ? [
                `Exposed: ${firstFew(
                  row.exposed.map(({ ingress }) => ingress),
                  3,
                )}`,
              ]
            : []),
        ]),
        ...rows
          .filter((row) => canMitigate(row, scan))
          .map(({ advisory: { cves } }) =>
            button(`Mitigate ${cves[0]}`, `/cluster mitigate advisory:${cves[0]} cluster:${cluster}`),
          ),
        { details: rows.flatMap(describeInFull) },
      ],
      result: {
        listDate: LIST_DATE,
        harvester: scan.harvester ?? null,
        advisories: rows.map(({ advisory: { cves, published }, status, why, exposed }) => ({
          ...{ cves, published, status, why },
          exposed: exposed.map(({ ingress }) => ingress),
        })),
      },
    };
  },
};
