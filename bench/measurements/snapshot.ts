import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { Etcd3 } from 'etcd3';
import { SnapshotFolder } from '../../src/snapshots/folder.ts';
import { check, type Measurement, repeat } from '../measurement.ts';
import { FLAT, peakMiB } from '../resident.ts';
import { ONE_MEMBER } from '../topologies.ts';

const MB = 1e6;
const [SMALL_MB, LARGE_MB] = [50, 500];

export const snapshot: Measurement = {
  name: 'snapshot',
  topology: ONE_MEMBER,
  rounds: 1,
  async measure(rig, rounds) {
    const { pki, fleet, site } = rig.lab;
    const etcd = new Etcd3({
      hosts: fleet.members.map(({ clientUrl }) => clientUrl),
      credentials: {
        rootCertificate: readFileSync(pki.ca),
        certChain: readFileSync(pki.client.cert),
        privateKey: readFileSync(pki.client.key),
      },
      grpcOptions: { 'grpc.ssl_target_name_override': 'localhost', 'grpc.enable_http_proxy': 0 },
    });
    let storedMb = 0;
    const peaksAt = async (megabytes: number): Promise<number[]> => {
      for (; storedMb < megabytes; storedMb += 1)
        await etcd.put(`ballast/${storedMb}`).value(randomBytes(MB));
      return await repeat(rounds, () =>
        peakMiB(rig.botPid, async () => {
          const run = await rig.person.start('/etcd snapshot');
          await rig.person.successOf(run);
          const saved = await new SnapshotFolder(site.path('state'), 'lab').takenBy(run);
          check((saved?.bytes ?? 0) >= megabytes * MB, 'The snapshot is smaller than the data');
        }),
      );
    };
    try {
      const small = await peaksAt(SMALL_MB);
      return [
        {
          work: `The bot's peak memory in a snapshot of ${LARGE_MB} MB`,
          unit: 'MiB',
          samples: await peaksAt(LARGE_MB),
          beside: { name: `in one of ${SMALL_MB} MB`, samples: small },
          target: FLAT,
        },
      ];
    } finally {
      etcd.close();
    }
  },
};
