import { expect } from 'vitest';
import { PORTS } from '../../lab/site.ts';

/** Writes without pause until `finish`, which checks that every acknowledged write is there. */
export function startWriter(write, readAll) {
  const acknowledged = [];
  const failed = [];
  let isRunning = true;
  const loop = (async () => {
    for (let n = 0; isRunning; n += 1)
      await write(`w${n}`).then(
        () => acknowledged.push(`w${n}`),
        (error) => failed.push(error.message),
      );
  })();
  return {
    async finish() {
      isRunning = false;
      await loop;
      expect(acknowledged.length).toBeGreaterThan(5);
      expect(await readAll()).toEqual(expect.arrayContaining(acknowledged));
      return { failed };
    },
  };
}

export const startEtcdWriter = (member) =>
  startWriter(
    (key) => member.etcdctl('put', `/writer/${key}`, key),
    async () => (await member.etcdctl('get', '--prefix', '/writer/', '--print-value-only')).split('\n'),
  );

/** Writes ConfigMaps through one server's own API, as a client behind a working load balancer would. */
export function startApiWriter(lab, node) {
  const server = `--server=https://${lab.fleet.machine(node).address}:${PORTS.api}`;
  return startWriter(
    (key) => lab.kubectl(server, 'create', 'configmap', key),
    async () => (await lab.get(server, 'configmaps')).items.map(({ metadata }) => metadata.name),
  );
}
