import { X509Certificate } from 'node:crypto';

export interface Certificate {
  subject: string;
  issuer: string;
  expiresAt: number;
  isCa: boolean;
}

/** The first in the text: a leaf is followed by its CA. Nothing if there is none. */
export function certificateIn(pem: string | Buffer): Certificate | undefined {
  try {
    const { subject, issuer, validTo, ca } = new X509Certificate(pem);
    return { subject, issuer, expiresAt: Date.parse(validTo), isCa: ca };
  } catch {
    return undefined;
  }
}

/** The first to arrive that has not expired. If all have, the first, so that the handshake says why it fails. */
export function firstValid<T extends { cert: string | Buffer }>(reads: Promise<T>[]): Promise<T> {
  const ifValid = (pair: T): T | Promise<never> =>
    (certificateIn(pair.cert)?.expiresAt ?? 0) > Date.now() ? pair : Promise.reject();
  return Promise.any(reads.map((read) => read.then(ifValid))).catch(() => Promise.any(reads));
}
