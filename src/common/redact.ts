export type Redact = (text: string) => string;

const HIDDEN = '[redacted]';
const SHORTEST_SECRET = 6;

// The text may be serialised JSON. So a quote may be escaped, a line may end in `\n`, and what is hidden never
// includes a quote or half of an escape.

const { raw } = String;
const QUOTE = raw`(?:\\{0,7}"|')`;
const WORD_START = raw`(?:(?<![\w./\\-])|(?<=\\[nrt]))`;
const NOT_HIDDEN_YET = raw`(?!\[redacted\])`;
/** Nor is it a shell's variable or substitution. */
const LITERAL = raw`${NOT_HIDDEN_YET}(?!\$[({]|\$[A-Z][A-Z\d_]*\b)`;
/** A double quote before a space or JSON's punctuation closes a string, and opens none. */
const IN_DOUBLE_QUOTES = raw`(?<=")(?![\s,:}\]])(?:[^"\\\n]|\\(?!\\{0,6}")[^n\n]){1,500}`;
const IN_SINGLE_QUOTES = raw`(?<=')(?![\s,:}\]])(?:[^'"\\\n]|\\[^'"n\n]){1,500}`;
const QUOTED = `${LITERAL}(?:${IN_DOUBLE_QUOTES}|${IN_SINGLE_QUOTES})`;
/** It leaves a closing bracket or a comma that follows it. */
const BARE = raw`${LITERAL}(?!['{<]|--)[^\s"\\]{0,500}[^\s"'\\,;)}\]]`;

const TOKEN_FLAG = raw`${WORD_START}--(?:agent-|new-)?token`;
const TOKEN_KEY = raw`${WORD_START}(?:(?:K3S|RKE2)_(?:AGENT_)?TOKEN|(?:[Aa]gent[-_]?)?[Tt]oken)`;
const PROSE = raw`(?:is|was|must|or|and|to|with|flag|option|argument|value) `;

/** Matches a value, and captures what stands before it. */
const after = (context: string, value: string): RegExp => new RegExp(`(${context})${value}`, 'g');

function valuesOf(flag: string): RegExp[] {
  return [
    after(`${flag}(?:=| {1,8})${QUOTE}`, QUOTED),
    after(`${flag}(?:=| {1,8}(?!${PROSE}))`, BARE),
    // The next item of a list, and not the next key of an object.
    after(`${flag}${QUOTE},? ?${QUOTE}(?![^"]{0,500}":)`, QUOTED),
  ];
}

const TOKENS = [
  ...valuesOf(TOKEN_FLAG),
  after(`${TOKEN_KEY}${QUOTE}? ?[:=] {0,8}${QUOTE}`, QUOTED),
  after(`${TOKEN_KEY}[:=]`, BARE),
  // After "token: ", a plain word is a secret only in YAML: no sentence leads up to the key, or goes on after it.
  after(raw`(?<![A-Za-z] )${TOKEN_KEY}: {1,8}`, raw`${BARE}(?=[,}\]]| {0,8}(?:[\r\n"#]|\\[rn"]|$))`),
  after(`${TOKEN_KEY}: {1,8}`, raw`(?=[^\s"\\]{8})(?=[^\s"\\]{0,100}\d)${BARE}`),
  after('::(?:server|node):(?!:)', BARE),
  after(`${WORD_START}(?:server|node):`, raw`(?:[A-Za-z\d]{32,500}|[\da-f]{16,31})(?![\w-]|\.\w)`),
  // A bootstrap token. It has a letter and a digit, unlike a number or a dotted name.
  after(
    WORD_START,
    raw`(?=[a-z\d]{6}\.)(?=[\d.]{0,22}[a-z])(?=[a-z.]{0,22}\d)\w{6}\.[a-z\d]{16}(?![\w-]|\.\w)`,
  ),
];

/** `-t` is the token only among these arguments: k3s also logs `iptables -t nat`. */
const K3S_ARGUMENTS = new RegExp(
  raw`(?:\b(?:k3s|rke2)["'\\, ]{1,12}|\[${QUOTE}?)(?=(?:server|agent|token|-t)\b).*?(?=\\n|[;|&] |$)`,
  'gm',
);
const SHORT_FLAG = valuesOf(`(?<=[ "'])-t`);

const hide = (text: string, patterns: RegExp[]): string =>
  patterns.reduce((rest, pattern) => rest.replace(pattern, `$1${HIDDEN}`), text);

/** A k3s or RKE2 token can be any text, so most are known only by what stands before them. */
function hideJoinTokens(text: string): string {
  return hide(text, TOKENS).replace(K3S_ARGUMENTS, (command) => hide(command, SHORT_FLAG));
}

/** Hides the configured secrets, and anything shaped like a URL's password, a private key or a token. */
export function redactor(secrets: readonly string[]): Redact {
  const known = secrets
    .filter((secret) => secret.length >= SHORTEST_SECRET)
    .sort((a, b) => b.length - a.length);
  return (text) =>
    hideJoinTokens(
      known
        .reduce((rest, secret) => rest.replaceAll(secret, HIDDEN), text)
        .replace(/(:\/\/[^\s/:@"]{0,200}:)[^\s/@"]{1,500}@/g, `$1${HIDDEN}@`)
        .replace(/(https?:\/\/)[^\s/:@"]{16,500}@/g, `$1${HIDDEN}@`)
        .replace(/\b(Bearer|Basic) [\w.~+/=-]{16,}/g, `$1 ${HIDDEN}`)
        .replace(/\b(gh[pousr]_|github_pat_|glpat-|AGE-SECRET-KEY-)[\w-]{16,}/g, HIDDEN)
        .replace(
          /-----BEGIN [A-Z ]*PRIVATE KEY-----[^"]*?(-----END [A-Z ]*PRIVATE KEY-----|(?=\\{0,7}")|$)/g,
          HIDDEN,
        )
        .replace(/\bK10[0-9a-f]{64}::[^\s"\\]+/g, HIDDEN),
    );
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

const SECRET_KEY = raw`[\w.-]{0,40}(?:passw(?:or)?d|passphrase|secret|token|api[_-]?key|access[_-]?key|private[_-]?key|credentials?|cookie)`;

const IN_LOGS = [
  new RegExp(`(${SECRET_KEY}${QUOTE}? ?[:=] {0,8}${QUOTE})${QUOTED}`, 'gi'),
  new RegExp(`(${SECRET_KEY}${QUOTE}?(?:=|: {0,8}| = ))${NOT_HIDDEN_YET}[^\\s"'\\\\&,;]{1,500}`, 'gi'),
  // A JSON Web Token, and an AWS key's ID.
  /()\beyJ[\w-]{8,2000}\.[\w-]{8,8000}\.[\w-]{0,2000}/g,
  /()\bA[KS]IA[A-Z\d]{16}\b/g,
];

/** For an application's log, whose secrets Slipway doesn't know. It errs on the side of hiding. */
export function hideLikelySecrets(text: string): string {
  return hide(text, IN_LOGS);
}
