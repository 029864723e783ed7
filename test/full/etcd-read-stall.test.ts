import { readFileSync } from 'node:fs';
import { Etcd3 } from 'etcd3';
import { expect, onTestFinished, test } from 'vitest';
import { until } from '../../lab/wait.ts';
import { pause } from '../../src/common/time.ts';
import { useLab } from '../support/lab.ts';
import { etcdOnly, server } from '../support/topologies.ts';

const lab = useLab({ ...etcdOnly(server(1), server(2), server(3)), hasOldEtcd: true });

function clientOf({ clientUrl }) {
  const { ca, client } = lab.lab.pki;
  const [rootCertificate, certChain, privateKey] = [ca, client.cert, client.key].map((file) =>
    readFileSync(file),
  );
  return new Etcd3({
    hosts: clientUrl,
    credentials: { rootCertificate, certChain, privateKey },
    grpcOptions: { 'grpc.ssl_target_name_override': 'localhost' },
  });
}

test("reads that stall after a change of leader raise no alarm while etcd's writes go on", async () => {
  let isBusy = true;
  const clients = lab.fleet.members.map(clientOf);
  const readAt = clients.map(() => Date.now());
  const keep = async (work, everyMs) => {
    while (isBusy) await Promise.all([work().catch(() => undefined), pause(everyMs)]);
  };
  for (const [index, client] of clients.entries()) {
    void keep(
      () =>
        client.get('key').then(() => {
          readAt[index] = Date.now();
        }),
      0,
    );
    void keep(() => client.put('key').value('x').exec(), 100);
  }
  onTestFinished(() => {
    isBusy = false;
    for (const client of clients) client.close();
  });
  const longestStall = () => Date.now() - Math.min(...readAt);

  // A read is dropped only if it meets the hand-over, so that takes several tries.
  let moves = 0;
  const isStalled = async () => {
    if (longestStall() < 150) {
      moves += 1;
      await lab.makeLeader(`master-${(moves % 3) + 1}`);
    }
    return longestStall() > 3000;
  };
  await until('a read to be dropped', isStalled, { timeoutMs: 180_000 });
  await until('the reads to go through again', () => longestStall() < 1000);
  await pause(4000);
  // This lab has no API.
  expect(lab.notices.filter((line) => !line.includes('Kubernetes API'))).toEqual([]);
});
