import { type Button, button } from '../../src/common/blocks.ts';

// The next steps that several messages offer, so that each has one label and one spelling.

export const powerOn = (host: string): Button => button(`Power on ${host}`, `/host start host:${host}`);
export const deployGuest = (guest: string): Button => button(`Deploy ${guest}`, `/deploy guest:${guest}`);
export const startGuest = (guest: string): Button => button(`Start ${guest}`, `/guest start guest:${guest}`);
export const restartGuest = (guest: string): Button =>
  button(`Restart ${guest}`, `/guest restart guest:${guest}`);
export const rollBackGuest = (guest: string): Button =>
  button(`Roll back ${guest}`, `/guest rollback guest:${guest}`);
export const guestLogs = (guest: string): Button =>
  button(`Console of ${guest}`, `/guest logs guest:${guest}`);
export const health = (cluster: string): Button => button('Health', `/cluster health cluster:${cluster}`);
export const etcdStatus = (cluster: string): Button =>
  button('etcd status', `/etcd status cluster:${cluster}`);
export const nodeList = (cluster: string): Button => button('Nodes', `/node list cluster:${cluster}`);
export const startCluster = (cluster: string): Button =>
  button(`Start ${cluster}`, `/cluster start cluster:${cluster}`);
export const unfreeze = (cluster: string): Button =>
  button(`Unfreeze ${cluster}`, `/unfreeze cluster:${cluster}`);

export const switchHost = (host: string, commit?: string): Button =>
  button(`Switch ${host}`, `/host switch host:${host}${commit ? ` ref:${commit.slice(0, 12)}` : ''}`);

export const uncordon = (cluster: string, node: string): Button =>
  button(`Uncordon ${node}`, `/node uncordon node:${node} cluster:${cluster}`);

export const rebootNode = (cluster: string, node: string): Button =>
  button(`Reboot ${node}`, `/node reboot node:${node} cluster:${cluster}`);

export const removeNode = (cluster: string, node: string): Button =>
  button(`Remove ${node}`, `/node remove node:${node} cluster:${cluster}`);

export const removeMember = (cluster: string, label: string, member = label): Button =>
  button(`Remove the member ${label}`, `/etcd remove-member member:${member} cluster:${cluster}`);

export const nodeLogs = (cluster: string, node: string): Button =>
  button(`Logs of ${node}`, `/node logs node:${node} cluster:${cluster}`);

export const startVm = (cluster: string, vm: string): Button =>
  button(`Start ${vm}`, `/vm start vm:${vm} cluster:${cluster}`);

export const restartVm = (cluster: string, vm: string): Button =>
  button(`Restart ${vm}`, `/vm restart vm:${vm} cluster:${cluster}`);

export const explainVm = (cluster: string, vm: string): Button =>
  button(`Explain ${vm}`, `/vm explain vm:${vm} cluster:${cluster}`);

export const cpuModels = (cluster: string): Button =>
  button('CPU models', `/vm cpu-models cluster:${cluster}`);

export const backupList = (cluster: string): Button => button('Backups', `/backup list cluster:${cluster}`);

export const showBackup = (cluster: string, backup: string): Button =>
  button('Show the backup', `/backup show backup:${backup} cluster:${cluster}`);

export const createBackup = (cluster: string, namespace: string): Button =>
  button(`Back up ${namespace}`, `/backup create namespace:${namespace} cluster:${cluster}`);

export const advisories = (cluster: string): Button =>
  button('Advisories', `/cluster advisories cluster:${cluster}`);

export const fixHosts = (cluster: string, fix: string, label: string): Button =>
  button(label, `/host fix fix:${fix} cluster:${cluster}`);

/** `target` is `namespace/name`. */
function inNamespace(label: string, command: string, cluster: string, target: string, rest = ''): Button {
  const [namespace, name] = target.split('/');
  return button(
    label,
    `/${command} namespace:${namespace}${name ? ` name:${name}` : ''}${rest} cluster:${cluster}`,
  );
}

export const workloadStatus = (cluster: string, workload: string): Button =>
  inNamespace(`Status of ${workload}`, 'workload status', cluster, workload);
export const restartWorkload = (cluster: string, workload: string): Button =>
  inNamespace(`Restart ${workload}`, 'workload restart', cluster, workload);
export const rollBackWorkload = (cluster: string, workload: string): Button =>
  inNamespace(`Roll back ${workload}`, 'workload rollback', cluster, workload);
export const pauseWorkload = (cluster: string, workload: string): Button =>
  inNamespace(`Pause ${workload}`, 'workload pause', cluster, workload);
export const resumeWorkload = (cluster: string, workload: string): Button =>
  inNamespace(`Resume ${workload}`, 'workload resume', cluster, workload);
export const scaleWorkload = (cluster: string, workload: string, replicas: number): Button =>
  inNamespace(`Scale to ${replicas}`, 'workload scale', cluster, workload, ` replicas:${replicas}`);

/** For a pod, or for the worst pod of a workload. */
export const podLogs = (cluster: string, target: string, label = `Logs of ${target}`): Button =>
  inNamespace(label, 'pod logs', cluster, target);

export const recoverEtcd = (cluster: string): Button =>
  button('Recover quorum', `/etcd recover cluster:${cluster}`);

export const restoreEtcd = (cluster: string): Button =>
  button('Restore a snapshot', `/etcd restore cluster:${cluster}`);

export const takeSnapshot = (cluster: string): Button =>
  button('Take one now', `/etcd snapshot cluster:${cluster}`);

export const rejoin = (cluster: string, server: string): Button =>
  button(`Rejoin ${server}`, `/etcd rejoin server:${server} cluster:${cluster}`);

export const renewCertificates = (cluster: string): Button =>
  button('Renew certificates', `/cluster renew-certs cluster:${cluster}`);
