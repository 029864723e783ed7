import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer, type Server } from 'node:https';
import type { AddressInfo } from 'node:net';
import { MINUTE, pause } from '../../src/common/time.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { create, timestamp } from '../cluster/objects.ts';
import type { Pki } from '../cluster/pki.ts';
import { conditionStatus, listPods } from '../cluster/resources.ts';
import { findRoute, HttpError, type Routes, send, urlOf } from '../http.ts';
import { KERNEL } from '../machine/journal.ts';
import type { LabMachine } from '../machine/machine.ts';
import { getInstance, getVm, launchersOf, pathOf, type VmName } from './kubevirt-api.ts';

const GROUP = 'subresources.kubevirt.io';
const ROOT = `/apis/${GROUP}/v1`;
const THAWS_AFTER_MS = 5 * MINUTE;

/** KubeVirt's subresources, behind the real aggregator, and what happens inside a launcher. */
export class VirtApi {
  /** Every guest that was really frozen, in order. */
  readonly freezes: string[] = [];
  #server?: Server;

  constructor(
    private readonly api: KubeApi,
    private readonly signal: AbortSignal,
  ) {}

  readonly #routes: Routes<undefined> = {
    [`GET ${ROOT}`]: () => ({
      kind: 'APIResourceList',
      groupVersion: `${GROUP}/v1`,
      resources: ['virtualmachines/restart', 'virtualmachineinstances/unfreeze'].map((name) => ({
        name,
        singularName: '',
        kind: '',
        namespaced: true,
        verbs: [],
      })),
    }),
    [`PUT ${ROOT}/namespaces/:/virtualmachines/:/restart`]: (_, namespace = '', name = '') =>
      this.#restart({ namespace, name }),
    [`PUT ${ROOT}/namespaces/:/virtualmachineinstances/:/unfreeze`]: (_, namespace = '', name = '') =>
      this.thaw({ namespace, name }),
  };

  async serve(pki: Pki): Promise<void> {
    const [cert, key] = await Promise.all([pki.server.cert, pki.server.key].map((file) => readFile(file)));
    this.#server = createServer({ cert, key }, async (request, response) => {
      try {
        const route = findRoute(this.#routes, request.method ?? '', urlOf(request).pathname);
        if (!route) throw new HttpError(404, 'the lab does not know that subresource');
        send(response, { status: request.method === 'GET' ? 200 : 202, body: await route.handle(undefined) });
      } catch (error) {
        const { status = 500, message } = error as HttpError;
        send(response, {
          status,
          body: { apiVersion: 'v1', kind: 'Status', status: 'Failure', code: status, message },
        });
      }
    });
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    const service = {
      namespace: 'harvester-system',
      name: 'virt-api',
      port: (this.#server.address() as AddressInfo).port,
    };
    await create(this.api, `/api/v1/namespaces/${service.namespace}/services`, {
      metadata: { name: service.name },
      spec: { type: 'ExternalName', externalName: '127.0.0.1' },
    });
    await create(this.api, '/apis/apiregistration.k8s.io/v1/apiservices', {
      metadata: { name: `v1.${GROUP}` },
      spec: {
        group: GROUP,
        version: 'v1',
        service,
        insecureSkipTLSVerify: true,
        groupPriorityMinimum: 1000,
        versionPriority: 15,
      },
    });
  }

  close(): void {
    this.#server?.close().closeAllConnections();
  }

  /** What virt-freezer does. With no agent, it succeeds and freezes nothing. */
  async freeze(vm: VmName): Promise<void> {
    const instance = await getInstance(this.api, vm);
    if (!instance || conditionStatus(instance, 'AgentConnected') !== 'True') return;
    await this.api.merge(pathOf('virtualmachineinstances', vm), { status: { fsFreezeStatus: 'frozen' } });
    const key = `${vm.namespace}/${vm.name}`;
    const turn = this.freezes.push(key);
    const isStillDue = (): boolean => !this.signal.aborted && this.freezes.lastIndexOf(key) === turn - 1;
    void pause(THAWS_AFTER_MS, this.signal).then(() =>
      isStillDue() ? this.thaw(vm).catch(() => undefined) : undefined,
    );
  }

  async thaw(vm: VmName): Promise<void> {
    if ((await getInstance(this.api, vm))?.status.phase !== 'Running')
      throw new HttpError(409, 'VMI is not running');
    await this.api.merge(pathOf('virtualmachineinstances', vm), { status: { fsFreezeStatus: null } });
  }

  /** As the host's kernel does when QEMU outgrows its pod. Kubernetes hears only that the instance crashed. */
  async killForMemory(vm: VmName, host: LabMachine): Promise<void> {
    const instance = await getInstance(this.api, vm);
    const [launcher] = instance ? launchersOf(instance, await listPods(this.api)) : [];
    const cgroup = `/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod${launcher?.metadata.uid.replaceAll('-', '_')}.slice`;
    host.systemd.log(
      KERNEL,
      `oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),oom_memcg=${cgroup},task_memcg=${cgroup},task=qemu-system-x86,pid=4242,uid=107`,
    );
    await create(this.api, `/api/v1/namespaces/${vm.namespace}/events`, {
      metadata: { generateName: `${vm.name}.` },
      involvedObject: {
        kind: 'VirtualMachineInstance',
        namespace: vm.namespace,
        name: vm.name,
        uid: instance?.metadata.uid,
      },
      ...{ type: 'Warning', reason: 'Stopped', message: 'The VirtualMachineInstance crashed.' },
      source: { component: 'virt-handler', host: host.name },
      lastTimestamp: timestamp(),
    });
    await this.#restart(vm);
  }

  async #restart(name: VmName): Promise<void> {
    const [vm, instance] = await Promise.all([getVm(this.api, name), getInstance(this.api, name)]);
    if (!vm) throw new HttpError(404, `virtualmachine.kubevirt.io "${name.name}" not found`);
    const { runStrategy = '' } = vm.spec;
    if (['Halted', 'Once'].includes(runStrategy))
      throw new HttpError(409, `${runStrategy} does not support manual restart requests`);
    if (!instance) throw new HttpError(409, 'VM is not running');
    if (vm.status.stateChangeRequests)
      throw new HttpError(409, 'unable to complete request: stop/start already underway');
    const stateChangeRequests = [{ action: 'Stop', uid: instance.metadata.uid }, { action: 'Start' }];
    await this.api.merge(`${pathOf('virtualmachines', name)}/status`, { status: { stateChangeRequests } });
  }
}
