import { createVm } from '../../lab/harvester/new-vm.ts';
import { profileNamed } from '../../lab/topology.ts';
import { SECOND, sleep } from '../../src/common/time.ts';
import { isRunning } from '../../src/kube/kubevirt/running.ts';
import { listInstances } from '../../src/kube/kubevirt/vms.ts';
import { alternate, check, type Measurement, timed } from '../measurement.ts';

const VMS = 300;
const LONGEST_START_MS = 600 * SECOND;

export const vmList: Measurement = {
  name: 'vm-list',
  topology: { ...profileNamed('harvester'), apps: [] },
  rounds: 10,
  async measure(rig, rounds) {
    const hosts = rig.lab.site.topology.nodes.filter(({ isWitness }) => !isWitness).map(({ name }) => name);
    const running = async (): Promise<number> =>
      (await listInstances(rig.api))?.filter(isRunning).length ?? 0;
    for (let index = await running(); index < VMS; index += 1)
      await createVm(rig.api, { name: `vm-${index}`, on: hosts[index % hosts.length] ?? '', memory: '16Mi' });
    for (const deadline = Date.now() + LONGEST_START_MS; (await running()) < VMS; ) {
      check(Date.now() < deadline, 'The VMs did not all start');
      await sleep(2 * SECOND, rig.signal);
    }

    const bySlipway = (): Promise<number> =>
      timed(() => rig.person.ask('/vm list', /VMs · lab.*🟢 default/s));
    const byKubectl = (): Promise<number> =>
      timed(() => rig.run(['kubectl', 'get', 'virtualmachines,virtualmachineinstances', '--all-namespaces']));
    await alternate(2, bySlipway, byKubectl);
    const [samples, peer] = await alternate(rounds, bySlipway, byKubectl);
    return [
      {
        work: `/vm list with ${VMS} running VMs`,
        unit: 'ms',
        samples,
        beside: { name: 'kubectl get vm,vmi', samples: peer },
      },
    ];
  },
};
