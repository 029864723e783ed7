import { coerce, satisfies, valid } from 'semver';
import { count, firstFew } from '../../../src/common/format.ts';
import type { Controller, Ingress } from '../../../src/kube/ingress-nginx.ts';
import { exposedAmong } from './exposures.ts';
import type { Advisory } from './list.ts';

// Where a cluster stands on one advisory. Pure.

export interface Scan {
  /** Absent on a cluster that is no Harvester. */
  harvester?: string;
  hasKubeVirt: boolean;
  controllers: Controller[];
  controllerConfig: Record<string, string>;
  ingresses: Ingress[];
  policies: string[];
  hosts: { name: string; nested: 'on' | 'off' | 'no-kvm' | 'unknown' }[];
}

export const STATUSES = ['affected', "can't tell", 'mitigated', 'fixed'] as const;

export interface Verdict {
  status: (typeof STATUSES)[number];
  why: string;
  exposed: { ingress: string; by: string }[];
}

type Finding = Omit<Verdict, 'exposed'>;

/** A development build has no semver. */
const isHarvesterIn = ({ harvester }: Scan, range: string | undefined): boolean =>
  range !== undefined &&
  valid(harvester) !== null &&
  satisfies(harvester ?? '', range, { includePrerelease: true });

/** `-hardened2` and `-prime2` are builds of a release, and not prereleases of it. */
const releaseOf = ({ tag }: Controller): string | undefined =>
  /^(nginx-|v)?\d+\.\d+\.\d+/.test(tag ?? '') ? coerce(tag)?.version : undefined;

function standingOf(
  controller: Controller,
  { ingressNginx, harvester }: Advisory,
  scan: Scan,
): Finding['status'] {
  const release = releaseOf(controller);
  const isHarvesterAffected = controller.isRke2s && isHarvesterIn(scan, harvester.affected);
  if (!ingressNginx) return isHarvesterAffected ? 'affected' : "can't tell";
  if (!release) return "can't tell";
  if (!satisfies(release, ingressNginx.affected)) return isHarvesterAffected ? "can't tell" : 'fixed';
  const mayBeRebuilt =
    controller.isRke2s && release === ingressNginx.rebuilt && isHarvesterIn(scan, harvester.fixed);
  return mayBeRebuilt ? "can't tell" : 'affected';
}

function isCovered(controller: Controller, { mitigation }: Advisory, scan: Scan): boolean {
  if (mitigation.kind === 'policy') return scan.policies.includes(mitigation.name);
  if (mitigation.kind !== 'chart') return false;
  return mitigation.shownBy === 'no-webhook'
    ? !controller.hasWebhook
    : controller.isRke2s && showsConfig(scan.controllerConfig, mitigation.values);
}

export const showsConfig = (config: Record<string, string>, values: Record<string, unknown>): boolean =>
  Object.entries(values).every(
    ([path, value]) => config[path.replace('controller.config.', '')] === String(value),
  );

function judgeIngressNginx(advisory: Advisory, scan: Scan, exposed: number): Finding {
  const { controllers, harvester } = scan;
  const onHarvester = harvester ? `, on Harvester ${harvester}` : '';
  if (controllers.length === 0)
    return isHarvesterIn(scan, advisory.harvester.affected)
      ? { status: "can't tell", why: `No pod runs ingress-nginx, but Harvester ${harvester} is on the list.` }
      : { status: 'fixed', why: 'No pod runs ingress-nginx.' };
  const running = (some: Controller[]): string =>
    `${some.length} of ${count(controllers.length, 'pod')} ${some.length === 1 ? 'runs' : 'run'} ${firstFew([...new Set(some.map(({ tag }) => tag ?? 'an image with no tag'))], 2)}${onHarvester}.`;
  const open = controllers.filter((one) => standingOf(one, advisory, scan) !== 'fixed');
  if (open.length === 0) return { status: 'fixed', why: running(controllers) };
  const uncovered = open.filter((one) => exposed > 0 || !isCovered(one, advisory, scan));
  if (uncovered.length === 0) return { status: 'mitigated', why: advisory.remains ?? running(open) };
  const affected = uncovered.filter((one) => standingOf(one, advisory, scan) === 'affected');
  return affected.length > 0
    ? { status: 'affected', why: running(affected) }
    : { status: "can't tell", why: running(uncovered) };
}

function judgeKvm({ harvester }: Advisory, scan: Scan): Finding {
  const that = (state: string): string[] =>
    scan.hosts.filter(({ nested }) => nested === state).map(({ name }) => name);
  const [on, unknown] = [that('on'), that('unknown')];
  if (on.length > 0)
    return isHarvesterIn(scan, harvester.affected)
      ? { status: 'affected', why: `It is on for ${firstFew(on, 3)}.` }
      : {
          status: "can't tell",
          why: `It is on for ${firstFew(on, 3)}, whose kernel the list doesn't cover.`,
        };
  if (unknown.length > 0) return { status: "can't tell", why: `${firstFew(unknown, 3)} can't be asked.` };
  return {
    status: 'mitigated',
    why: that('off').length > 0 ? 'It is off on every host.' : 'No host has KVM loaded.',
  };
}

function judgeKubeVirt({ harvester, mitigation }: Advisory, scan: Scan): Finding {
  if (!scan.hasKubeVirt) return { status: 'fixed', why: 'There is no KubeVirt.' };
  if (mitigation.kind === 'by-hand' && scan.policies.includes(mitigation.policy))
    return { status: 'mitigated', why: `The policy ${mitigation.policy} is in force.` };
  return isHarvesterIn(scan, harvester.affected)
    ? { status: 'affected', why: `Harvester is ${scan.harvester}.` }
    : { status: "can't tell", why: 'The list names no fixed release.' };
}

export function verdictOn(advisory: Advisory, scan: Scan): Verdict {
  const exposed = exposedAmong(scan.ingresses, advisory.exposures);
  const finding =
    advisory.subject === 'ingress-nginx'
      ? judgeIngressNginx(advisory, scan, exposed.length)
      : (advisory.subject === 'kvm' ? judgeKvm : judgeKubeVirt)(advisory, scan);
  return { ...finding, exposed: finding.status === 'fixed' ? [] : exposed };
}
