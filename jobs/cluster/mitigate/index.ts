import { z } from 'zod';
import { listed } from '../../../src/common/blocks.ts';
import { Refusal, raise } from '../../../src/common/errors.ts';
import { unknownName } from '../../../src/common/names.ts';
import { carryOutFix } from '../../host/fix/index.ts';
import { advisories } from '../../problems/buttons.ts';
import type { Runbook } from '../../world.ts';
import { describeVerdict, listExposed } from '../advisories/index.ts';
import { ADVISORIES, type Advisory } from '../advisories/list.ts';
import { scanCluster } from '../advisories/scan.ts';
import { verdictOn } from '../advisories/verdict.ts';
import { chartPhase } from './chart.ts';
import { policyPhase } from './policy.ts';

const input = z.object({ cluster: z.string(), cve: z.string(), undo: z.boolean() });

/** By any of its CVE numbers, with or without "CVE-", and with whatever dash a web page used. That number then comes first, unless
 * it is one that the mitigation leaves open. */
export function findAdvisory(typed: string): Advisory {
  const wanted = `CVE-${typed
    .trim()
    .replace(/[\p{Pd}\s]+/gu, '-')
    .replace(/^cve-?/i, '')}`;
  const found =
    ADVISORIES.find(({ cves }) => cves.includes(wanted)) ??
    raise(
      unknownName(
        'advisory',
        typed,
        ADVISORIES.flatMap(({ cves }) => cves),
      ),
    );
  if (found.remains?.includes(wanted)) return found;
  return { ...found, cves: [wanted, ...found.cves.filter((cve) => cve !== wanted)] };
}

export const clusterMitigate: Runbook<z.output<typeof input>> = {
  name: 'cluster-mitigate',
  version: 1,
  kind: 'change',
  input,
  title: ({ cve, undo }) => (undo ? `Remove the mitigation of ${cve}` : `Mitigate ${cve}`),

  async run(run, { cluster: name, cve, undo }) {
    const [cluster, advisory] = [run.world.cluster(name), findAdvisory(cve)];
    const { mitigation } = advisory;
    if (mitigation.kind === 'by-hand')
      throw new Refusal(`Slipway doesn't apply or remove the mitigation of ${cve}.`, {
        details: [mitigation.why, `Harvester's article has it, as the policy ${mitigation.policy}.`],
      });
    if (mitigation.kind === 'host-fix')
      return await carryOutFix(run, { cluster: name, fix: mitigation.fix, remove: undo });

    const { facts } = await (mitigation.kind === 'policy'
      ? run.phase(policyPhase(cluster, advisory, mitigation.name, undo))
      : run.phase(chartPhase(cluster, advisory, mitigation, undo)));
    const verdict = verdictOn(advisory, await scanCluster(run.world, cluster));
    return {
      blocks: [
        `The mitigation of ${cve} ${undo ? (facts.isWanted ? 'was not in place' : 'is removed') : `is in place${facts.isWanted ? ' already' : ''}`}.`,
        describeVerdict(advisory, verdict),
        verdict.why,
        ...listed('Still exposed, until you change them:', listExposed(verdict), 5),
        advisories(name),
      ],
      result: {
        cves: advisory.cves,
        changed: !facts.isWanted,
        status: verdict.status,
        exposed: verdict.exposed.map(({ ingress }) => ingress),
      },
    };
  },
};
