// What the tests of VMs, backups and advisories look up with kubectl.

export const VELERO = '--namespace=velero';

export const getVm = (lab, name, namespace = 'default') => lab.get('vm', name, `--namespace=${namespace}`);
export const getInstance = (lab, name, namespace = 'default') =>
  lab.get('vmi', name, `--namespace=${namespace}`);

async function volumeOf(lab, name, namespace) {
  const { claimName } = (await getVm(lab, name, namespace)).spec.template.spec.volumes[0]
    .persistentVolumeClaim;
  return (await lab.get('pvc', claimName, `--namespace=${namespace}`)).spec.volumeName;
}

/** What is on a VM's first disk. */
export const dataOf = async (lab, name, namespace = 'default') =>
  (await lab.get('pv', await volumeOf(lab, name, namespace))).metadata.annotations['lab/data'];

export const writeData = async (lab, name, data, namespace = 'default') =>
  lab.kubectl('annotate', '--overwrite', 'pv', await volumeOf(lab, name, namespace), `lab/data=${data}`);

/** The name that a backup's last message gives. */
export const backupIn = ({ content }) => / as ([\w/-]+)/.exec(content.replaceAll('\\', ''))[1];

export const ingress = (name, annotations = {}, pathType = 'Prefix') => ({
  apiVersion: 'networking.k8s.io/v1',
  kind: 'Ingress',
  metadata: {
    name,
    namespace: 'shop',
    annotations: Object.fromEntries(
      Object.entries(annotations).map(([key, value]) => [`nginx.ingress.kubernetes.io/${key}`, value]),
    ),
  },
  spec: {
    rules: [
      {
        http: {
          paths: [{ path: '/', pathType, backend: { service: { name: 'web', port: { number: 80 } } } }],
        },
      },
    ],
  },
});

export const isAdmitted = (lab, manifest) =>
  lab.kubectl('create', '--dry-run=server', '--validate=false', '--filename', lab.fileWith(manifest)).then(
    () => true,
    () => false,
  );

export const chartValues = async (lab) =>
  (await lab.get('helmchartconfig', 'rke2-ingress-nginx', '--namespace=kube-system')).spec.valuesContent;
