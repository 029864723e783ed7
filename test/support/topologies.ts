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

/** A server and a worker, with the VM default/wiki on the worker. */
export const harvesterWith = (...apps) => ({
  ...harvester(metal('harv-1', 'server'), metal('harv-2', 'agent')),
  apps,
});
