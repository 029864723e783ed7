import { once } from 'node:events';
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { dirname, join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, test, vi } from 'vitest';
import { stringify } from 'yaml';
import { ensureTools } from '../../lab/tools/index.ts';
import { dialDirectly } from '../../src/common/dial.ts';
import { outputOf, runProgram } from '../../src/common/program.ts';
import { KubeApi } from '../../src/kube/api.ts';
import { loadKubeconfig } from '../../src/kube/kubeconfig.ts';
import { scratchFolder } from '../support/lab.ts';
import { freePort } from '../support/ports.ts';

// The bot runs the build's bundle of the library, so these logins go through that.
vi.mock('../../src/kube/client-library.ts', () => import('../../dist/src/kube/client-library.js'));

const dir = scratchFolder();
const opened = [];
let bin;

function write(name, content) {
  const file = join(dir, name);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, typeof content === 'string' ? content : stringify(content), { mode: 0o700 });
  return file;
}

async function run(program, args, env) {
  return outputOf(
    await runProgram([join(bin, program), ...args], { timeoutMs: 30_000, env, cwd: dir }),
    program,
  );
}

/** Answers with its own name, and with who asked. */
async function serve(name, certificate = 'ours') {
  const [cert, key] = ['crt', 'key'].map((kind) => readFileSync(join(dir, `${certificate}.${kind}`)));
  const server = createServer(
    { cert, key, requestCert: true, rejectUnauthorized: false },
    (request, response) => {
      const { authorization } = request.headers;
      response.statusCode = server.refuses && server.refuses === authorization ? 401 : 200;
      response.end(`${name} ${authorization ?? request.socket.getPeerCertificate().subject?.CN}`);
    },
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  server.stop = () => server.close().closeAllConnections();
  opened.push({ close: server.stop });
  return Object.assign(server, { port: server.address().port });
}

const clusterAt = (port, ca = join(dir, 'ours.crt')) => ({
  server: `https://127.0.0.1:${port}`,
  'certificate-authority': ca,
  'tls-server-name': 'kubernetes',
});

const kubeconfig = (cluster, user) =>
  write('own/config', {
    'current-context': 'main',
    contexts: [{ name: 'main', context: { cluster: 'main', user: 'main' } }],
    clusters: [{ name: 'main', cluster }],
    users: [{ name: 'main', user }],
  });

function open(files, context, servers) {
  opened.push(new KubeApi(loadKubeconfig(files, context), { servers }));
  return opened.at(-1);
}

const whoAmI = (api) => api.send('GET', '/who');

const kubectl = (files, ...flags) =>
  run('kubectl', ['get', '--raw', '/who', ...flags], { KUBECONFIG: [files].flat().join(':'), HOME: dir });

const plugin = (script, settings) => {
  write('own/bin/login', `#!/bin/sh\n${script}\n`);
  return {
    exec: {
      apiVersion: 'client.authentication.k8s.io/v1',
      interactiveMode: 'Never',
      command: './bin/login',
      ...settings,
    },
  };
};
const credential = (status) =>
  `cat <<END\n${JSON.stringify({ kind: 'ExecCredential', apiVersion: 'client.authentication.k8s.io/v1', status })}\nEND`;

beforeAll(async () => {
  ({ bin } = await ensureTools());
  for (const name of ['ours', 'theirs']) {
    const key = [
      '-newkey',
      'ec',
      '-pkeyopt',
      'ec_paramgen_curve:prime256v1',
      '-nodes',
      '-keyout',
      `${name}.key`,
    ];
    const names = ['-subj', `/CN=${name}`, '-addext', 'subjectAltName=DNS:kubernetes'];
    await run('openssl', ['req', '-x509', ...key, ...names, '-out', `${name}.crt`]);
  }
});
afterEach(() => {
  for (const thing of opened.splice(0)) thing.close();
});
afterAll(() => rmSync(dir, { recursive: true }));

test('several files merge as they do for kubectl, each with paths of its own', async () => {
  const [one, two] = await Promise.all([serve('one'), serve('two')]);
  write('b/deep/token', 'from-a-file\n');
  const files = [
    join(dir, 'absent'),
    write('a/config', {
      contexts: [{ name: 'mixed', context: { cluster: 'one', user: 'file' } }],
      clusters: [{ name: 'one', cluster: clusterAt(one.port, '../ours.crt') }],
      users: null,
    }),
    write('b/deep/config', {
      'current-context': 'mixed',
      contexts: [
        { name: 'mixed', context: { cluster: 'two', user: 'certificate' } },
        { name: 'second', context: { cluster: 'two', user: 'certificate' } },
      ],
      clusters: ['one', 'two'].map((name) => ({ name, cluster: clusterAt(two.port, '../../ours.crt') })),
      users: [
        { name: 'file', user: { tokenFile: 'token' } },
        {
          name: 'certificate',
          user: { 'client-certificate': '../../theirs.crt', 'client-key': '../../theirs.key' },
        },
      ],
    }),
  ];
  expect([await whoAmI(open(files)), await kubectl(files)]).toEqual(Array(2).fill('one Bearer from-a-file'));
  expect([await whoAmI(open(files, 'second')), await kubectl(files, '--context=second')]).toEqual(
    Array(2).fill('two theirs'),
  );
});

test('without tls-server-name, a certificate for another name is refused', async () => {
  const { port } = await serve('one');
  const file = kubeconfig({ ...clusterAt(port), 'tls-server-name': undefined }, { token: 'a' });
  await expect(whoAmI(open(file))).rejects.toThrow(/altnames/);
  await expect(whoAmI(open(file, undefined, () => []))).rejects.toThrow(/altnames/);
});

test('a plugin beside the file gets the arguments and the environment that kubectl gives it', async () => {
  const { port } = await serve('one');
  const user = plugin(`echo "$KUBERNETES_EXEC_INFO" > ${dir}/info\n${credential({ token: '$1-$REALM' })}`, {
    args: ['first'],
    env: [{ name: 'REALM', value: 'home' }],
    provideClusterInfo: true,
  });
  const file = kubeconfig(clusterAt(port), user);
  const info = () => JSON.parse(readFileSync(join(dir, 'info'), 'utf8'));
  expect(await whoAmI(open(file))).toBe('one Bearer first-home');
  const ours = info();
  expect(await kubectl(file)).toBe('one Bearer first-home');
  expect(info()).toMatchObject(ours);
});

test('a plugin runs once for many requests, and again when its token is refused, or has expired a minute on', async () => {
  const server = await serve('one');
  const counting = (more) =>
    plugin(`echo >> ${dir}/runs\n${credential({ token: `$(wc -l < ${dir}/runs)`, ...more })}`);
  const api = open(kubeconfig(clusterAt(server.port), counting()));
  expect(await Promise.all([api, api, api].map(whoAmI))).toEqual(Array(3).fill('one Bearer 1'));
  server.refuses = 'Bearer 1';
  expect(await whoAmI(api)).toBe('one Bearer 2');

  const expiring = open(
    kubeconfig(clusterAt(server.port), counting({ expirationTimestamp: '2020-01-01T00:00:00Z' })),
  );
  expect(await whoAmI(expiring)).toBe('one Bearer 3');
  const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 61_000);
  opened.push({ close: () => clock.mockRestore() });
  expect(await whoAmI(expiring)).toBe('one Bearer 4');
});

test.each([
  ['asks for a password', 'read answer || { echo no terminal >&2; exit 1; }', {}, /failed: no terminal$/],
  ['fails', 'echo secret-token; echo please log in >&2; exit 1', {}, /login failed: please log in$/],
  ['prints something else', 'echo secret-token', {}, /login printed no ExecCredential$/],
  [
    'is not installed',
    '',
    { command: 'no-such-plugin', installHint: 'Get it.' },
    /no-such-plugin.*No such file.*Get it/,
  ],
])('a plugin that %s is named, and its output is not quoted', async (_, script, settings, expected) => {
  const file = kubeconfig(clusterAt(await freePort()), plugin(script, settings));
  await expect(whoAmI(open(file))).rejects.toThrow(expected);
});

const routeTo = (name, port, dial = dialDirectly) => ({
  name,
  host: name,
  address: { host: '127.0.0.1', port },
  dial,
});

test('localhost is used as it is while the cluster answers there', async () => {
  const [here, server] = await Promise.all([serve('here'), serve('server')]);
  const api = open(kubeconfig(clusterAt(here.port), { token: 'a' }), undefined, () => [
    routeTo('server', server.port),
  ]);
  expect(await whoAmI(api)).toBe('here Bearer a');
});

test('another cluster on localhost, and a server that hangs or stops, are passed over', async () => {
  const [other, first, second] = await Promise.all([
    serve('other', 'theirs'),
    serve('first'),
    serve('second'),
  ]);
  let strayRequests = 0;
  other.on('request', () => strayRequests++);
  const routes = [
    routeTo('hung', 0, () => new Promise(() => {})),
    routeTo('first', first.port),
    routeTo('second', second.port),
  ];
  const api = open(kubeconfig(clusterAt(other.port), { token: 'a' }), undefined, () => routes);
  await whoAmI(api);
  const [used, spare] = api.address.host === 'first' ? [first, 'second'] : [second, 'first'];
  used.stop();
  expect([await whoAmI(api), api.address.host, strayRequests]).toEqual([`${spare} Bearer a`, spare, 0]);

  for (const server of [first, second]) server.stop();
  await expect(api.send('GET', '/who', { timeoutMs: 1000 })).rejects.toThrow(/no answer in 1s/);
  routes.shift();
  await expect(whoAmI(api)).rejects.toThrow(
    /this machine: self.signed certificate.*; \w+: connection refused/,
  );
});
