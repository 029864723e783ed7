import { randomBytes } from 'node:crypto';
import { mkdir, writeFile } from 'node:fs/promises';
import { stringify } from 'yaml';
import { PORTS, type Site } from '../site.ts';

export interface KeyPair {
  cert: string;
  key: string;
}

export interface Pki {
  ca: string;
  caKey: string;
  /** The login in a server's own kubeconfig. */
  admin: KeyPair;
  server: KeyPair;
  client: KeyPair;
  serviceAccount: KeyPair;
  tokenFile: string;
  /** For people and tests, and for the simulated parts. */
  adminKubeconfig: string;
  botKubeconfig: string;
}

/** One authority signs for etcd and for Kubernetes. */
export async function createPki(site: Site): Promise<Pki> {
  await mkdir(site.path('pki'), { recursive: true });
  const file = (name: string): string => site.path('pki', name);
  const certify = async (name: string, ...extra: string[]): Promise<KeyPair> => {
    const pair = { cert: file(`${name}.crt`), key: file(`${name}.key`) };
    const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:prime256v1', '-nodes', '-keyout', pair.key];
    await site.run([
      site.tool('openssl'),
      'req',
      '-x509',
      '-days',
      name === 'ca' ? '3650' : '365',
      '-subj',
      name === 'admin' ? '/O=system:masters/CN=system:admin' : `/CN=lab-${name}`,
      ...key,
      '-out',
      pair.cert,
      ...extra,
    ]);
    return pair;
  };
  const ca = await certify('ca');
  const leaf = [
    '-CA',
    ca.cert,
    '-CAkey',
    ca.key,
    '-addext',
    'basicConstraints=CA:FALSE',
    '-addext',
    'extendedKeyUsage=serverAuth,clientAuth',
  ];
  const addresses = ['127.0.0.1', site.vip, ...site.topology.nodes.map(({ name }) => site.addressOf(name))];
  const names = `subjectAltName=DNS:localhost,${addresses.map((address) => `IP:${address}`).join(',')}`;
  const [server, client, admin, serviceAccount] = await Promise.all([
    certify('server', ...leaf, '-addext', names),
    certify('client', ...leaf),
    certify('admin', ...leaf),
    certify('service-account'),
  ]);

  const tokens = { admin: randomBytes(24).toString('hex'), slipway: randomBytes(24).toString('hex') };
  await writeFile(
    file('tokens.csv'),
    `${tokens.admin},admin,admin,system:masters\n${tokens.slipway},system:serviceaccount:kube-system:slipway,slipway\n`,
    { mode: 0o600 },
  );
  const kubeconfig = async (user: keyof typeof tokens): Promise<string> => {
    const content = stringify({
      apiVersion: 'v1',
      kind: 'Config',
      'current-context': 'lab',
      clusters: [
        {
          name: 'lab',
          cluster: { server: `https://${site.vip}:${PORTS.api}`, 'certificate-authority': ca.cert },
        },
      ],
      users: [{ name: user, user: { token: tokens[user] } }],
      contexts: [{ name: 'lab', context: { cluster: 'lab', user } }],
    });
    await writeFile(file(`${user}.kubeconfig`), content, { mode: 0o600 });
    return file(`${user}.kubeconfig`);
  };
  return {
    ca: ca.cert,
    caKey: ca.key,
    admin,
    server,
    client,
    serviceAccount,
    tokenFile: file('tokens.csv'),
    adminKubeconfig: await kubeconfig('admin'),
    botKubeconfig: await kubeconfig('slipway'),
  };
}
