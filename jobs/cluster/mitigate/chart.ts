import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { bullets } from '../../../src/common/blocks.ts';
import { Refusal, raise } from '../../../src/common/errors.ts';
import { hasStatus } from '../../../src/kube/api.ts';
import { getChartConfig, mergeValues, type Values, valuesAt } from '../../../src/kube/helm-chart-config.ts';
import {
  hasAdmissionWebhook,
  listControllers,
  readControllerConfig,
} from '../../../src/kube/ingress-nginx.ts';
import { done, retry } from '../../../src/runs/api/index.ts';
import type { Cluster, Phase, Step } from '../../world.ts';
import type { Advisory, Mitigation } from '../advisories/list.ts';
import { showsConfig } from '../advisories/verdict.ts';

// Values for RKE2's ingress-nginx chart.

const CHART = 'rke2-ingress-nginx';

type ChartMitigation = Extract<Mitigation, { kind: 'chart' }>;

/** The keys that the mitigation sets, and the note of what they were before it. */
interface State {
  values: Values;
  note: string | null;
}

export interface ChartFacts {
  before: State;
  after: State;
  isWanted: boolean;
}

function valuesInNote(note: string | null): Values {
  try {
    return z.record(z.string(), z.unknown()).parse(JSON.parse(note ?? ''));
  } catch {
    return {};
  }
}

function write({ kube }: Cluster, id: string, title: string, noteKey: string, { values, note }: State): Step {
  return {
    id,
    title,
    effect: 'reversible',
    act: () =>
      mergeValues(kube, CHART, values, { [noteKey]: note }).then(
        () => done(),
        (error) => (hasStatus(error, 409) ? retry('The HelmChartConfig changed meanwhile') : raise(error)),
      ),
  };
}

/** Until Helm has run, and every pod is Ready with the result. */
function awaitChart({ kube, config }: Cluster, { shownBy, values }: ChartMitigation, wanted: Values): Step {
  const isOn =
    shownBy === 'config'
      ? isDeepStrictEqual(wanted, values)
      : wanted['controller.admissionWebhooks.enabled'] === false;
  return {
    id: 'wait',
    title: 'Wait for RKE2 to apply the chart',
    effect: 'read',
    timeoutMs: config.timeouts.gate,
    async act() {
      const controllers = (await listControllers(kube)).filter(({ isRke2s }) => isRke2s);
      const isApplied =
        shownBy === 'config'
          ? showsConfig(await readControllerConfig(kube), values) === isOn
          : [await hasAdmissionWebhook(kube), ...controllers.map(({ hasWebhook }) => hasWebhook)].every(
              (has) => has !== isOn,
            );
      if (!isApplied) return retry('RKE2 has not applied the new values everywhere');
      const late = controllers.find(({ isReady }) => !isReady);
      return late || controllers.length === 0
        ? retry(`${late?.pod ?? 'ingress-nginx'} is not Ready`)
        : done('ingress-nginx runs with the new values');
    },
  };
}

export function chartPhase(
  cluster: Cluster,
  { cves: [cve], published }: Advisory,
  mitigation: ChartMitigation,
  undo: boolean,
): Phase<ChartFacts> {
  const noteKey = `slipway/before-advisory-${published}`;
  const paths = Object.keys(mitigation.values);
  return {
    id: 'chart',
    async observe() {
      if (!(await listControllers(cluster.kube)).some(({ isRke2s }) => isRke2s))
        throw new Refusal(
          `${cluster.name} doesn't run RKE2's ingress-nginx chart, so Slipway has no values to change.`,
          {
            details: [
              'In a chart of your own, set:',
              ...bullets(
                Object.entries(mitigation.values).map(([path, value]) => `${path}: ${JSON.stringify(value)}`),
              ),
            ],
          },
        );
      const config = await getChartConfig(cluster.kube, CHART);
      const before = {
        values: valuesAt(config?.spec.valuesContent ?? '', paths),
        note: config?.metadata.annotations[noteKey] ?? null,
      };
      const earlier = valuesInNote(before.note);
      const isApplied = isDeepStrictEqual(before.values, mitigation.values);
      const after = undo
        ? { values: Object.fromEntries(paths.map((path) => [path, earlier[path] ?? null])), note: null }
        : { values: mitigation.values, note: before.note ?? JSON.stringify(before.values) };
      return { before, after, isWanted: undo ? !isApplied && !before.note : isApplied };
    },
    touches: () => [{ cluster: cluster.name, object: `chart/${CHART}` }],
    plan: ({ before, after, isWanted }) =>
      isWanted
        ? undefined
        : {
            blocks: [
              { heading: undo ? `Remove the mitigation of ${cve}?` : `Mitigate ${cve}?` },
              `In the HelmChartConfig ${CHART}, with all else kept:`,
              ...bullets(
                Object.entries(after.values).map(
                  ([path, value]) => `${path}: ${value === null ? 'unset' : JSON.stringify(value)}`,
                ),
              ),
              undo ? 'Its pods may restart.' : mitigation.cost,
            ],
            label: undo ? 'Confirm removal' : 'Confirm mitigation',
            disturbs: [`kube-system/${CHART}-controller`],
            boundTo: [before, after],
          },
    steps: ({ before, after, isWanted }) =>
      isWanted
        ? []
        : [
            {
              ...write(cluster, 'write', `Change the values of ${CHART}`, noteKey, after),
              undo: [write(cluster, 'write-back', `Put back the values of ${CHART}`, noteKey, before)],
            },
            awaitChart(cluster, mitigation, after.values),
          ],
  };
}
