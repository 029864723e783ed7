import { bullets, button } from '../../src/common/blocks.ts';
import { CA_ADVICE, describeExpiry, type Expiry, WARN_WITHIN_MS } from '../cluster/certs/expiry.ts';
import * as buttons from './buttons.ts';
import type { Problem } from './problem.ts';

export const certificatesKey = (cluster: string): string => `${cluster}/certificates`;

/** One for the whole cluster, since its machines were mostly set up on the same day. */
export function certificateProblems({
  cluster,
  at,
  certificates = [],
}: {
  cluster: string;
  at: number;
  certificates?: Expiry[];
}): Problem[] {
  const due = certificates.filter(({ expiresAt }) => expiresAt - at < WARN_WITHIN_MS);
  if (due.length === 0) return [];
  const isBroken = due.some(({ expiresAt }) => expiresAt <= at);
  return [
    {
      // Their expiry is news, however long the warning has stood.
      key: `${certificatesKey(cluster)}${isBroken ? '' : '-due'}`,
      area: 'Certificates',
      isBroken,
      title: isBroken ? 'Certificates have expired' : 'Certificates expire within 30 days',
      lines: [
        ...bullets(
          due.map(({ holder, expiresAt }) => `${holder}: ${describeExpiry(expiresAt, at)}`),
          4,
        ),
        ...(due.some(({ kind }) => kind === 'ca') ? [CA_ADVICE] : []),
      ],
      over: isBroken ? 'No certificate is expired any more' : undefined,
      buttons: [
        ...(due.some(({ kind }) => kind !== 'ca') ? [buttons.renewCertificates(cluster)] : []),
        button('Certificates', `/cluster certs cluster:${cluster}`),
      ],
    },
  ];
}
