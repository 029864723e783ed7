import { z } from 'zod';
import { listed } from '../../../src/common/blocks.ts';
import { renewCertificates } from '../../problems/buttons.ts';
import type { Runbook } from '../../world.ts';
import {
  CA_ADVICE,
  describeExpiry,
  type Expiry,
  expiriesOf,
  readHoldings,
  WARN_WITHIN_MS,
} from './expiry.ts';

const input = z.object({ cluster: z.string() });

const isDue = ({ expiresAt }: Expiry): boolean => expiresAt - Date.now() < WARN_WITHIN_MS;
const markOf = (expiry: Expiry): string =>
  expiry.expiresAt <= Date.now() ? '🔴' : isDue(expiry) ? '🟡' : '🟢';

export const clusterCerts: Runbook<z.output<typeof input>> = {
  name: 'cluster-certs',
  version: 1,
  kind: 'read',
  input,
  title: () => 'Certificates',

  async run({ world }, { cluster }) {
    const holdings = await readHoldings(world, cluster);
    const expiries = expiriesOf(world, cluster, holdings);
    const { direct } = world.cluster(cluster).config.etcd;
    const notes = [
      ...expiries.flatMap(
        ({ holder, file, expiresAt }) =>
          `${holder}: ${file ? `${file}, ` : ''}${new Date(expiresAt).toISOString().slice(0, 10)}`,
      ),
      ...(expiries.some(({ holder }) => holder.endsWith('kubeconfig'))
        ? []
        : ["Slipway's kubeconfig has no client certificate."]),
      ...(direct ? [] : ["Slipway's etcd client certificate is a server's own, and is renewed with it."]),
    ];
    return {
      blocks: [
        { heading: `Certificates · ${cluster}` },
        ...expiries.map(
          (expiry) => `${markOf(expiry)} ${expiry.holder}: ${describeExpiry(expiry.expiresAt)}`,
        ),
        ...(expiries.some((expiry) => expiry.kind === 'ca' && isDue(expiry)) ? [CA_ADVICE] : []),
        ...listed(
          "🟡 Can't be read:",
          holdings.unread.map(({ machine, reason }) => `${machine}: ${reason}`),
          6,
        ),
        { details: notes },
        renewCertificates(cluster),
      ],
      result: {
        certificates: expiries.map(({ holder, kind, file = null, expiresAt }) => ({
          holder,
          kind,
          file,
          expiresAt: new Date(expiresAt).toISOString(),
        })),
        unread: holdings.unread,
      },
    };
  },
};
