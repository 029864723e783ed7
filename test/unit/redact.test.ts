import fc from 'fast-check';
import { expect, test } from 'vitest';
import { redactor } from '../../src/common/redact.ts';

const redact = redactor([]);
const HEX = '0123456789abcdef'.repeat(2);

/** Each marks its secret «like this». */
const LEAKS = [
  'k3s server --token «hunter» --disable traefik',
  'k3s agent --token=«p@ss,w0rd!» --server https://lab:6443',
  'ExecStart=/bin/rke2 server --agent-token «hunter»',
  'k3s token rotate --token «old» --new-token «new»',
  `--token '«two words»' --agent-token="«two more»"`,
  "sh -c 'k3s server --token «hunter»'",
  '/nix/store/x-k3s-1.34/bin/k3s agent --server https://lab:6443 -t «hunter»',
  'rke2 server -t=«hunter»',
  'k3s -t «hunter»',
  'K3S_TOKEN=«hunter» K3S_URL=https://lab:6443',
  "K3S_AGENT_TOKEN='«agents-only»'",
  'Environment="RKE2_TOKEN=«hunter»" "RKE2_AGENT_TOKEN=«other»"',
  '{"K3S_TOKEN":"«hunter»"}',
  'write-kubeconfig-mode: 600\ntoken: «hunter»\nagent-token: "«two words»"\n',
  '[  12.5] cloud-init[612]: token: «hunter»',
  'token: «hunter» # shared',
  'joining with token: «s3cr3tvalue» now',
  '{"token":"«hunter»","agent-token": "«other»","n":1}',
  'k3s.io/node-args: ["server","--token","«hunter»","-t", "«other»"]',
  'args=[server --token «hunter»] env=[K3S_TOKEN=«other»]',
  '[]string{"k3s", "agent", "-t", "«hunter»"}',
  '{Token:«hunter» AgentToken:«other» TokenFile:/etc/token}',
  'level=info token=«hunter» msg="run with --token \\"«other»\\""',
  `as server:«${HEX}» and node:«${HEX}»`,
  'K10abc::server:«hunter»',
  'joined with «abcdef.0123456789abcdef».',
  'first\n«abcdef.0123456789abcdef»',
];

test.each(LEAKS)('hides the token in %j, in serialised JSON too', (marked) => {
  const [text, hidden] = [marked.replace(/[«»]/g, ''), marked.replace(/«.*?»/g, '[redacted]')];
  expect(redact(text)).toBe(hidden);
  expect(redact(hidden)).toBe(hidden);
  expect(redact(JSON.stringify({ text }))).toBe(JSON.stringify({ text: hidden }));
});

test.each([
  "with that server's token and its address",
  'k3s server --token-file /run/secrets/k3s --agent-token-file=/run/secrets/agent',
  'token-file: /run/secrets/k3s\nK3S_TOKEN_FILE=/run/secrets/k3s',
  'cat: /var/lib/rancher/k3s/server/token: No such file or directory',
  'failed to validate token: unauthorized',
  'discord.token: the environment variable DISCORD_TOKEN is not set',
  'token: { env: DISCORD_TOKEN }',
  'level=fatal msg="--token is required"',
  'k3s agent --token "$(cat /run/token)" --agent-token $TOKEN',
  'k3s agent --token --server https://lab:6443',
  'k3s[612]: running iptables -t nat -N KUBE',
  'k3s server --disable traefik && ls -t /var',
  'k3s kubectl exec -t pod',
  '/node drain node:worker-1 as system:node:harvester-node-0123456789 through server:6443',
  'config.internationalize, node01.productionserver.example and 123456.1234567890123456',
  '{"token":null,"a":{"token":12345678},"b":"--token","c":"token: ","d":"K3S_TOKEN="}',
])('leaves %j alone', (text) => {
  expect(redact(text)).toBe(text);
});

test('serialised JSON stays valid', () => {
  const words = [
    '--token',
    'token',
    'K3S_TOKEN',
    'k3s server',
    '-t',
    '::node:',
    'abcde',
    '.0123456789abcdef',
  ];
  const piece = fc.constantFrom(...words, '-----BEGIN PRIVATE KEY-----', ...' =:,"\'\\\n\u0001[]{}x1');
  const text = fc.array(piece, { maxLength: 8 }).map((pieces) => pieces.join(''));
  const item = fc.oneof(text, fc.integer(), fc.array(text), fc.constant(null));
  fc.assert(
    fc.property(fc.dictionary(text, item), fc.nat(1), (value, indent) => {
      JSON.parse(redact(JSON.stringify(value, null, indent)));
    }),
    { seed: 20261226, numRuns: 5000 },
  );
});

test.each([
  'k3s server ',
  'k3s server -t ',
  '--token ',
  '--token "',
  'token:',
  'token: a ',
  '\\',
  ' ',
  'a',
  ']',
  'node:',
  '://',
])('500 kB of %j take no time', (piece) => {
  const started = process.cpuUsage();
  for (const start of ['', 'k3s server --token', 'token: x', '--token "', '-----BEGIN PRIVATE KEY-----'])
    redact(`${start}${piece.repeat(500_000 / piece.length)}x`);
  expect(process.cpuUsage(started).user / 1000).toBeLessThan(2000);
});
