import { z } from 'zod';
import { type Block, listed } from '../../src/common/blocks.ts';
import { truncate } from '../../src/common/format.ts';
import { type Area, readHealth, recently } from '../steps/gates/health.ts';
import type { Runbook } from '../world.ts';

const input = z.object({ cluster: z.string() });

function describe(cluster: string, areas: Area[]): Block[] {
  const that = (wanted: Area['status']): Area[] => areas.filter(({ status }) => status === wanted);
  const verdict = that('problem').length > 0 ? '🔴' : that('unknown').length > 0 ? '❔' : '🟢';
  return [
    { heading: `${verdict} Health · ${cluster}` },
    ...that('problem').flatMap(({ name, findings }) =>
      listed({ heading: `🔴 ${name}` }, [...new Set(findings.map(({ text }) => text))]),
    ),
    ...(that('problem').length > 0 ? [''] : []),
    ...that('unknown').map(({ name, summary }) => `❔ ${name}: unknown (${truncate(summary, 70)})`),
    ...that('ok').map(({ name, summary }) => `🟢 ${name}: ${summary}`),
  ];
}

export const clusterHealth: Runbook<z.output<typeof input>> = {
  name: 'cluster-health',
  version: 1,
  kind: 'read',
  input,
  title: () => 'Cluster health',

  async run({ world }, { cluster }) {
    const areas = await readHealth(world, world.cluster(cluster), recently());
    return {
      blocks: describe(cluster, areas),
      result: {
        healthy: areas.every(({ status }) => status === 'ok'),
        areas: areas.map(({ name, status, findings }) => ({
          name,
          status,
          problems: findings.slice(0, 100).map(({ text }) => text),
        })),
      },
    };
  },
};
