export type Redact = (text: string) => string;

const HIDDEN = '[redacted]';
const SHORTEST_SECRET = 6;

/** Hides the configured secrets, and anything shaped like a URL's password, a private key or a token. */
export function redactor(secrets: readonly string[]): Redact {
  const known = secrets
    .filter((secret) => secret.length >= SHORTEST_SECRET)
    .sort((a, b) => b.length - a.length);
  return (text) =>
    known
      .reduce((rest, secret) => rest.replaceAll(secret, HIDDEN), text)
      .replace(/(:\/\/[^\s/:@"]{0,200}:)[^\s/@"]{1,500}@/g, `$1${HIDDEN}@`)
      .replace(/(https?:\/\/)[^\s/:@"]{16,500}@/g, `$1${HIDDEN}@`)
      .replace(/\b(Bearer|Basic) [\w.~+/=-]{16,}/g, `$1 ${HIDDEN}`)
      .replace(/\b(gh[pousr]_|github_pat_|glpat-|AGE-SECRET-KEY-)[\w-]{16,}/g, HIDDEN)
      .replace(/-----BEGIN [A-Z ]*PRIVATE KEY-----[^"]*?(-----END [A-Z ]*PRIVATE KEY-----|(?=")|$)/g, HIDDEN)
      .replace(/\bK10[0-9a-f]{64}::[^\s"\\]+/g, HIDDEN);
}

/** Redacts every string inside a JSON value. */
export function redactDeep<T>(value: T, redact: Redact): T {
  return JSON.parse(JSON.stringify(value), (_, item) => (typeof item === 'string' ? redact(item) : item));
}

/** For a stream of lines, in which a private key's body comes without its header. */
export function lineRedactor(redact: Redact): Redact {
  let isInKey = false;
  return (line) => {
    const wasInKey = isInKey;
    if (/-----BEGIN [A-Z ]*PRIVATE KEY-----/.test(line)) isInKey = true;
    if (/-----END [A-Z ]*PRIVATE KEY-----/.test(line)) isInKey = false;
    return wasInKey ? HIDDEN : redact(line);
  };
}
