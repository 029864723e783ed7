export const server = (n, rest = {}) => ({
  name: `master-${n}`,
  role: 'server',
  host: `host-${'abcde'[n - 1]}`,
  ...rest,
});
export const worker = (n, rest = {}) => ({
  name: `worker-${n}`,
  role: 'agent',
  host: `host-${'abcde'[n - 1]}`,
  ...rest,
});

export const k3s = (...nodes) => ({ distribution: 'k3s', nodes });
export const etcdOnly = (...nodes) => ({ ...k3s(...nodes), etcdOnly: true });

export const metal = (name, role, rest = {}) => ({ name, role, ...rest });
export const harvester = (...nodes) => ({ distribution: 'harvester', nodes });
