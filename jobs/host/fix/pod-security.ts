import { stringify } from 'yaml';
import { Refusal } from '../../../src/common/errors.ts';
import { firstFew } from '../../../src/common/format.ts';
import { unlessForbidden } from '../../../src/kube/api.ts';
import { fieldsOf, readSetting } from '../../../src/kube/harvester/settings.ts';
import { listVms, type Vm } from '../../../src/kube/kubevirt/vms.ts';
import { listNamespaces } from '../../../src/kube/namespaces.ts';
import { fullName } from '../../../src/kube/objects.ts';
import { readVelero } from '../../../src/kube/velero/installation.ts';
import { sh } from '../../../src/ssh/shell.ts';
import { type Fix, writingFiles } from './fix.ts';

const ARGUMENTS_FILE = 'rancher/rke2/config.yaml.d/99-harvester-pss.yaml';
const ADMISSION_FILE = 'rancher/rke2/config/harvester-pss.yaml';
const ARGUMENT = `admission-control-config-file=/etc/${ADMISSION_FILE}`;

/** Exempt even before they exist, since an add-on or an upgrade may bring them. */
const USUAL =
  'kube-system kube-public kube-node-lease harvester-system harvester-public longhorn-system cattle-system cattle-logging-system cattle-monitoring-system cattle-fleet-system cattle-fleet-local-system cattle-provisioning-capi-system velero'.split(
    ' ',
  );
const OF_THE_PLATFORM = /^(cattle|fleet|harvester|kube|longhorn|rancher|calico|tigera)-/;

function hasPassthrough({ spec }: Vm): boolean {
  const { hostDevices = [], gpus = [] } = spec.template.spec.domain?.devices ?? {};
  return hostDevices.length + gpus.length > 0;
}

function admissionConfig(namespaces: string[]): string {
  const defaults = { enforce: 'baseline', audit: 'baseline', warn: 'baseline' };
  const configuration = {
    apiVersion: 'pod-security.admission.config.k8s.io/v1',
    kind: 'PodSecurityConfiguration',
    defaults,
    exemptions: { namespaces },
  };
  return stringify({
    apiVersion: 'apiserver.config.k8s.io/v1',
    kind: 'AdmissionConfiguration',
    plugins: [{ name: 'PodSecurity', configuration }],
  });
}

export const podSecurity: Fix = {
  title: 'pod security',
  resource: 'cluster-wide-pss-enforcement',
  filename: '99-pss.yaml',
  isForServers: true,
  async prepare({ name: cluster, kube, config }) {
    const [namespaces, vms, velero, own] = await Promise.all([
      listNamespaces(kube),
      listVms(kube),
      unlessForbidden(readVelero(kube)),
      readSetting(kube, 'cluster-pod-security-standard'),
    ]);
    if (fieldsOf(own).enabled)
      throw new Refusal("Harvester's own cluster-pod-security-standard is on, which does the same.");
    const ofPlatform = namespaces.map(({ name }) => name).filter((name) => OF_THE_PLATFORM.test(name));
    const exempt = [
      ...new Set([
        ...USUAL,
        ...ofPlatform,
        ...(velero ? [velero.namespace] : []),
        ...config.hostFixes.exemptNamespaces,
      ]),
    ].sort();
    const labelled = namespaces
      .filter(
        ({ name, labels }) =>
          !exempt.includes(name) && labels['pod-security.kubernetes.io/enforce'] === 'privileged',
      )
      .map(({ name }) => name);
    const broken = vms.filter(
      (vm) => hasPassthrough(vm) && ![...exempt, ...labelled].includes(vm.metadata.namespace),
    );
    if (broken.length > 0)
      throw new Refusal(
        `With pod security, ${firstFew(broken.map(fullName))} could not start: the baseline forbids passthrough.`,
        {
          details: [`Add the namespace to clusters.${cluster}.hostFixes.exemptNamespaces.`],
        },
      );
    // Without the plus, it would replace the arguments that Harvester has given the API server.
    const files = {
      [`/etc/${ARGUMENTS_FILE}`]: stringify({ 'kube-apiserver-arg+': [ARGUMENT] }),
      [`/etc/${ADMISSION_FILE}`]: admissionConfig(exempt),
    };
    const held = namespaces
      .map(({ name }) => name)
      .filter((name) => ![...exempt, ...labelled].includes(name));
    return {
      contents: writingFiles('Enforce baseline pod security', files, 0o600),
      effect: `New pods must then meet the baseline standard in ${firstFew(held, 10) || 'no namespace yet'}, and in any new namespace.${own ? ' This Harvester also has a setting for that, which needs no reboot.' : ''}`,
      warnings: labelled.length > 0 ? [`A label keeps ${firstFew(labelled)} privileged.`] : [],
    };
  },
  async isInEffect(host) {
    const { code, stdout } = await host.run(sh`pgrep -a -x kube-apiserver`);
    return code === 0 ? stdout.includes(ARGUMENT) : undefined;
  },
  // The API server reads the other one at each of its restarts until the reboot, and it is harmless after.
  persistentFiles: [ARGUMENTS_FILE],
};
