import { podLogs } from '../jobs/pod/logs.ts';
import { namespaceOption, namespaceTyped, selectionIn } from './namespaced.ts';
import { type Command, clusterIn, clusterOption, onCluster } from './options.ts';

export const commands: Command[] = [
  {
    name: 'pod logs',
    description: "Show a pod's latest log lines, to you alone",
    role: 'operator',
    isPrivate: true,
    docs: 'applications.md#read-the-logs',
    options: [
      namespaceOption,
      {
        name: 'name',
        description: 'A pod, or a workload for its worst pod. Without it, the worst in the namespace',
        async suggest(world, given) {
          const { name: cluster, recent } = clusterIn(world, given);
          const prefix = `${namespaceTyped(given)}/`;
          return (await recent.pods.get())
            .filter(({ name }) => name.startsWith(prefix))
            .sort((a, b) => Number(a.isWell) - Number(b.isWell))
            .map(({ name, isWell }) => ({ value: name.slice(prefix.length), isWell }))
            .filter(({ value }) => value.length <= 100)
            .map(({ value, isWell }) => ({ value, label: isWell ? value : `🔴 ${value}`, cluster }));
        },
      },
      { name: 'container', description: 'By default the one that has crashed, or else the first' },
      {
        name: 'current',
        description: 'The run that is going now, even if the last one crashed',
        isFlag: true,
      },
      clusterOption,
    ],
    action: onCluster(podLogs, (given) => ({
      ...selectionIn(given),
      container: given.optional('container'),
      current: given.flag('current'),
    })),
  },
];
