import { Failure, raise } from '../../../src/common/errors.ts';
import {
  CLOUD_INITS,
  type CloudInit,
  createCloudInit,
  getCloudInit,
  rolloutOn,
} from '../../../src/kube/harvester/cloud-inits.ts';
import { done, retry, skipped } from '../../../src/runs/api/index.ts';
import { sh } from '../../../src/ssh/shell.ts';
import { changeOn } from '../../steps/change-on.ts';
import type { Cluster, Step, World } from '../../world.ts';

type Spec = CloudInit['spec'];

/** A Node that the fix is for. */
export interface Host {
  node: string;
  isReady: boolean;
  /** Its name in the config, if it has one and answers. */
  machine?: string;
}

/** No Node has it. */
const NOWHERE = { 'slipway/being-removed': 'true' };

/** Nothing if the host can't be asked. */
async function fileOn(
  world: World,
  { machine }: Host,
  filename: string,
): Promise<{ text?: string } | undefined> {
  if (!machine) return undefined;
  const ssh = world.ssh(machine);
  const { code, stdout } = await ssh.run(sh`cat ${ssh.paths.oem}/${filename}`);
  return { text: code === 0 ? stdout : undefined };
}

function put({ kube }: Cluster, id: string, title: string, name: string, spec: Spec): Step {
  return {
    id,
    title,
    effect: 'reversible',
    async act() {
      const found = await getCloudInit(kube, name);
      await (found
        ? kube.replaceSpec(`${CLOUD_INITS}/${name}`, found.metadata.uid, spec)
        : createCloudInit(kube, name, spec));
      return done();
    },
  };
}

/** After an edit the old status looks done, so the file itself is compared. */
function awaitFiles(
  { kube, config }: Cluster,
  name: string,
  { filename, contents }: Spec,
  hosts: Host[],
): Step {
  return {
    id: 'wait',
    title: `Wait for ${filename} on each host`,
    effect: 'read',
    timeoutMs: config.timeouts.gate,
    async act({ world }) {
      const found =
        (await getCloudInit(kube, name)) ?? raise(new Failure(`The CloudInit ${name} has been deleted.`));
      for (const host of hosts.filter(({ isReady }) => isReady)) {
        const file = await fileOn(world, host, filename);
        if (rolloutOn(found, host.node) !== 'written' || (file && file.text !== contents))
          return retry(`${host.node} doesn't have the new ${filename}`);
      }
      return skipped();
    },
  };
}

/** The nodes share one finalizer, so some would miss a plain deletion and keep their file. */
function withdraw(cluster: Cluster, name: string, spec: Spec, hosts: Host[]): Step[] {
  const { kube, config } = cluster;
  return [
    {
      ...put(cluster, 'deselect', `Take ${name} off every host`, name, {
        ...spec,
        paused: false,
        matchSelector: NOWHERE,
      }),
      isDone: async () => !(await getCloudInit(kube, name)),
    },
    {
      id: 'delete',
      title: `Delete the CloudInit ${name}`,
      effect: 'reversible',
      timeoutMs: config.timeouts.gate,
      async act({ world }) {
        const found = await getCloudInit(kube, name);
        if (!found) return done(`Deleted the CloudInit ${name}`);
        for (const host of hosts.filter(({ isReady }) => isReady))
          if (
            rolloutOn(found, host.node) !== 'absent' ||
            (await fileOn(world, host, spec.filename))?.text !== undefined
          )
            return retry(`${host.node} still has ${spec.filename}`);
        await kube.remove(`${CLOUD_INITS}/${name}`, found.metadata.uid);
        return retry(`${name} is being deleted`);
      },
    },
  ];
}

export function applySteps(
  cluster: Cluster,
  name: string,
  spec: Spec,
  before: Spec | undefined,
  hosts: Host[],
): Step[] {
  const undo = before
    ? [put(cluster, 'put-back', `Put back the CloudInit ${name}`, name, before)]
    : withdraw(cluster, name, spec, hosts);
  return [
    { ...put(cluster, 'write', `Write the CloudInit ${name}`, name, spec), undo },
    awaitFiles(cluster, name, spec, hosts),
  ];
}

export function removeSteps(
  cluster: Cluster,
  name: string,
  before: Spec,
  hosts: Host[],
  persistentFiles: string[],
): Step[] {
  // The next boot writes the persistent files again.
  const undo = [put(cluster, 'put-back', `Put back the CloudInit ${name}`, name, before)];
  const cleanUp = (machine: string): Step => ({
    id: `clean-${machine}`,
    title: `Delete what it wrote on ${machine}`,
    effect: 'reversible',
    act: (step) =>
      changeOn(
        step,
        machine,
        'Deleting',
        sh`rm -f ${persistentFiles.map((file) => `${step.world.ssh(machine).paths.etc}/${file}`)}`,
      ).then(() => skipped()),
  });
  return [
    ...withdraw(cluster, name, before, hosts).map((step) => ({ ...step, undo })),
    ...(persistentFiles.length > 0 ? hosts.flatMap(({ machine }) => (machine ? cleanUp(machine) : [])) : []),
  ];
}
