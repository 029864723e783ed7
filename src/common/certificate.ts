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
