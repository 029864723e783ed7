import type { FixName } from '../../host/fix/fixes.ts';

// The advisories that Slipway knows, from Harvester's knowledge base. To add one, add its entry and move the date.

export const LIST_DATE = '2026-11-18';

export const EXEC_POLICY = 'deny-virt-launcher-exec';

/** What makes an Ingress a way in. An annotation is named without ingress-nginx's prefix. */
export type Exposure = { annotation: string; containing?: string } | { pathType: string };

export type Mitigation =
  /** Named as in Harvester's article, so that one which was applied by hand counts. */
  | { kind: 'policy'; name: string }
  | {
      kind: 'chart';
      values: Record<string, string | boolean>;
      shownBy: 'no-webhook' | 'config';
      cost: string;
    }
  | { kind: 'host-fix'; fix: FixName }
  | { kind: 'by-hand'; policy: string; why: string };

export interface Advisory {
  cves: [string, ...string[]];
  published: string;
  title: string;
  subject: 'ingress-nginx' | 'kvm' | 'kubevirt';
  /** Semver ranges. Without it, no release of ingress-nginx is known to have the fix. */
  ingressNginx?: {
    affected: string /** A vendor's later rebuild of it may have the fix. */;
    rebuilt?: string;
  };
  harvester: { affected?: string; fixed?: string; fixedIn?: string };
  exposures?: Exposure[];
  mitigation: Mitigation;
  /** What its mitigation leaves open. */
  remains?: string;
}

export const ADVISORIES: Advisory[] = [
  {
    cves: ['CVE-2026-123633', 'CVE-2026-123007'],
    published: '2026-11-18',
    title: "NGINX's HTTP/2",
    subject: 'ingress-nginx',
    harvester: { affected: '<=1.8.2 || 1.9.0 - 1.9.1' },
    mitigation: {
      kind: 'chart',
      values: { 'controller.config.use-http2': 'false' },
      shownBy: 'config',
      cost: 'Clients fall back to HTTP/1.1, which gRPC through an Ingress does not survive.',
    },
  },
  {
    cves: ['CVE-2026-13622'],
    published: '2026-08-17',
    title: "KubeVirt's migration proxy",
    subject: 'kubevirt',
    harvester: { affected: '<1.7.3 || >=1.8.0 <1.8.2' },
    mitigation: {
      kind: 'by-hand',
      policy: EXEC_POLICY,
      why: "It denies exec into launchers, which also stops Velero's freeze hooks.",
    },
  },
  {
    cves: ['CVE-2026-53359'],
    published: '2026-07-13',
    title: 'Nested virtualisation',
    subject: 'kvm',
    harvester: { affected: '<=1.6.1 || 1.7.0 - 1.7.2 || 1.8.0 - 1.8.1' },
    mitigation: { kind: 'host-fix', fix: 'nested-virtualisation-off' },
  },
  {
    cves: ['CVE-2026-42945', 'CVE-2026-42946', 'CVE-2026-40701', 'CVE-2026-42934'],
    published: '2026-05-14',
    title: "NGINX's rewrites",
    subject: 'ingress-nginx',
    ingressNginx: { affected: '<=1.14.5', rebuilt: '1.14.5' },
    harvester: { affected: '<=1.7.1 || 1.8.0', fixed: '~1.7.2 || >=1.8.1', fixedIn: '1.7.2 and 1.8.1' },
    exposures: [{ annotation: 'rewrite-target', containing: '?' }],
    mitigation: { kind: 'policy', name: 'ingress-nginx-annotation-validation-20260514' },
  },
  {
    cves: ['CVE-2026-1580', 'CVE-2025-15566', 'CVE-2026-24512', 'CVE-2026-24513', 'CVE-2026-24514'],
    published: '2026-02-23',
    title: "ingress-nginx's annotations",
    subject: 'ingress-nginx',
    ingressNginx: { affected: '<1.13.7 || >=1.14.0 <1.14.3' },
    harvester: { fixedIn: '1.7.1' },
    exposures: [
      { annotation: 'auth-proxy-set-headers' },
      { annotation: 'auth-method' },
      { pathType: 'ImplementationSpecific' },
    ],
    mitigation: { kind: 'policy', name: 'ingress-nginx-annotation-validation' },
    remains: 'CVE-2026-24514 has no mitigation.',
  },
  {
    cves: ['CVE-2025-1974'],
    published: '2025-03-25',
    title: "ingress-nginx's admission webhook",
    subject: 'ingress-nginx',
    ingressNginx: { affected: '<=1.11.4 || 1.12.0' },
    harvester: { fixedIn: '1.4.3 and 1.5.0' },
    mitigation: {
      kind: 'chart',
      values: {
        'controller.admissionWebhooks.enabled': false,
        'controller.extraArgs.enable-annotation-validation': true,
      },
      shownBy: 'no-webhook',
      cost: 'Its pods restart, and a faulty Ingress is no longer turned down when it is applied.',
    },
  },
];
