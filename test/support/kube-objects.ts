import { nodeSchema, podSchema } from '../../src/kube/objects.ts';

// Objects as the bot holds them, for tests of pure rules.

export const meta = (name, rest = {}) => ({ name, namespace: 'ns', uid: name, ...rest });
export const is = (...types) => ({ conditions: types.map((type) => ({ type, status: 'True' })) });
export const ownedBy = (kind, name, apiVersion = 'apps/v1') => ({
  ownerReferences: [{ apiVersion, kind, name, controller: true }],
});

export function pod(name, { metadata, memory, phase = 'Running', status, ...spec } = {}) {
  return podSchema.parse({
    metadata: meta(name, metadata),
    spec: { containers: [{ name: 'app', resources: { requests: memory && { memory } } }], ...spec },
    status: { phase, ...status },
  });
}

export function node(name, { spec = {}, metadata, labels, status } = {}) {
  const nodeInfo = { bootID: '', machineID: '', kubeletVersion: '' };
  return nodeSchema.parse({
    metadata: meta(name, { labels: { 'kubernetes.io/hostname': name, ...labels }, ...metadata }),
    spec,
    status: { ...is('Ready'), nodeInfo, allocatable: { cpu: '4', memory: '8Gi', pods: '110' }, ...status },
  });
}
