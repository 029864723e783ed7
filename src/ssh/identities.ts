import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import ssh2, { type AnyAuthMethod, type BaseAgent, type ParsedKey } from 'ssh2';
import { MOST_BYTES, readBytes, whyUnreadable } from '../common/file-limits.ts';
import { SECOND, withDeadline } from '../common/time.ts';
import type { SshLogin } from '../config/inventory.ts';
import { hostKeyOf } from './host-keys.ts';

const DEFAULT_IDENTITIES = ['id_ed25519', 'id_ecdsa', 'id_rsa'];

export interface Identities {
  methods: AnyAuthMethod[];
  /** The keys that they offer, in base64. */
  publicKeys: string[];
  /** A sentence for each key that is there and can't be used. */
  problems: string[];
}

interface KeyFile {
  file: string;
  privateKey?: ParsedKey;
  /** In base64. */
  publicKey?: string;
  problem?: string;
}

const publicPart = (key: ParsedKey): string => key.getPublicSSH().toString('base64');

/** The key files that a login offers. As with `ssh`, only the one in Slipway's own config has to exist. */
export function identityFilesOf({ identityFile, identityFiles }: SshLogin): string[] {
  if (identityFile) return [identityFile];
  const files = identityFiles ?? DEFAULT_IDENTITIES.map((name) => join(homedir(), '.ssh', name));
  return files.filter((file) => existsSync(file) || existsSync(`${file}.pub`));
}

/** The agent's socket, if the login has one. */
export function agentOf({ agent }: SshLogin): string | undefined {
  return agent === 'none' ? undefined : (agent ?? process.env.SSH_AUTH_SOCK) || undefined;
}

/** OpenSSH's format keeps the public key in the clear, after the cipher, the KDF, its options and a count. */
function publicKeyIn(text: string): string | undefined {
  const body = /-----BEGIN OPENSSH PRIVATE KEY-----([^-]+)/.exec(text)?.[1];
  if (!body) return /^\S+ (AAAA\S+)/.exec(text)?.[1];
  try {
    const bytes = Buffer.from(body, 'base64');
    let at = 'openssh-key-v1\0'.length;
    for (let field = 0; field < 3; field += 1) at += 4 + bytes.readUInt32BE(at);
    return bytes.toString('base64', at + 8, at + 8 + bytes.readUInt32BE(at + 4));
  } catch {
    return undefined;
  }
}

function whyUnusable(text: string, publicKey: string | undefined, error: Error | undefined): string {
  if (publicKey && hostKeyOf(Buffer.from(publicKey, 'base64')).type.startsWith('sk-'))
    return 'it lives on a security key. Give Slipway a key of its own (ssh-keygen -t ed25519)';
  if (!error) return "it is a public key, and the agent doesn't hold its private half";
  if (/no passphrase given/i.test(error.message))
    return 'it has a passphrase. Add it to the agent, or set ssh.passphrase';
  if (/passphrase/i.test(error.message))
    return "ssh.passphrase doesn't open it. Correct that, or add the key to the agent";
  if (/-----BEGIN (ENCRYPTED )?PRIVATE KEY-----/.test(text))
    return "it is in PKCS#8 format. Add it to the agent, or rewrite it in OpenSSH's with ssh-keygen -p -f";
  return error.message;
}

/** Opening a key with a passphrase is slow by design, and blocks the process, so it is done once. */
const opened = new Map<string, ParsedKey | Error>();

function parse(text: string, passphrase: string | undefined): ParsedKey | Error {
  const id = `${passphrase}\0${text}`;
  const parsed = opened.get(id) ?? ssh2.utils.parseKey(text, passphrase) ?? new Error('it holds no key');
  opened.set(id, parsed);
  return parsed;
}

const readKeyText = async (file: string): Promise<string> => readBytes(file, MOST_BYTES.secret).toString();

async function readKeyFile(file: string, passphrase: string | undefined): Promise<KeyFile> {
  const beside = publicKeyIn(await readKeyText(`${file}.pub`).catch(() => ''));
  let text: string;
  try {
    text = await readKeyText(file);
  } catch (error) {
    return { file, publicKey: beside, problem: `Can't read the SSH key ${file} (${whyUnreadable(error)})` };
  }
  const parsed = parse(text, passphrase);
  if (!(parsed instanceof Error) && parsed.isPrivateKey())
    return { file, privateKey: parsed, publicKey: publicPart(parsed) };
  const publicKey = publicKeyIn(text) ?? beside;
  const reason = whyUnusable(text, publicKey, parsed instanceof Error ? parsed : undefined);
  return { file, publicKey, problem: `Can't use the SSH key ${file}: ${reason}` };
}

/** A broken agent holds nothing, which leaves the key files still to be tried. */
function keysIn(agent: BaseAgent<ParsedKey>): Promise<ParsedKey[]> {
  const listing = new Promise<ParsedKey[]>((resolve) =>
    agent.getIdentities((_, keys) => resolve((keys ?? []) as ParsedKey[])),
  );
  return withDeadline(listing, 3 * SECOND, 'The SSH agent').catch(() => []);
}

/** The named keys come first, from their files or the agent, since a server hangs up after six wrong ones. */
export async function identitiesOf(login: SshLogin): Promise<Identities> {
  const { user: username, passphrase } = login;
  const files = await Promise.all(identityFilesOf(login).map((file) => readKeyFile(file, passphrase)));
  const isOnlyNamed = login.identityFile !== undefined || login.identitiesOnly;
  const socket = agentOf(login);
  const needsAgent = socket && !(isOnlyNamed && files.every(({ privateKey }) => privateKey));
  const held = needsAgent ? await keysIn(new ssh2.OpenSSHAgent(socket)) : [];
  const throughAgent = (key: ParsedKey): AnyAuthMethod => {
    const agent = new ssh2.OpenSSHAgent(socket ?? '');
    agent.getIdentities = (give) => give(undefined, [key]);
    return { type: 'agent', username, agent };
  };

  const identities: Identities = { methods: [], publicKeys: [], problems: [] };
  for (const { file, privateKey, publicKey, problem } of files) {
    const inAgent = held.find((key) => publicPart(key) === publicKey);
    if (privateKey) identities.methods.push({ type: 'publickey', username, key: privateKey });
    else if (inAgent) identities.methods.push(throughAgent(inAgent));
    else if (problem) identities.problems.push(problem);
    if (publicKey && (privateKey || inAgent)) identities.publicKeys.push(publicKey);
    if (existsSync(`${file}-cert.pub`))
      identities.problems.push(
        `Can't use the SSH certificate ${file}-cert.pub: only the plain key is offered`,
      );
  }
  const others = held.filter((key) => !files.some(({ publicKey }) => publicKey === publicPart(key)));
  if (isOnlyNamed) return identities;
  identities.methods.push(...others.map(throughAgent));
  identities.publicKeys.push(...others.map(publicPart));
  return identities;
}

/** What stands in the way of these logins and their jump hosts, each thing once, found without connecting. */
export async function loginProblems(logins: SshLogin[]): Promise<string[]> {
  const withJumps = (login: SshLogin): SshLogin[] => [login, ...(login.jump ? withJumps(login.jump) : [])];
  const found = await Promise.all(
    logins.flatMap(withJumps).map(async (login) => login.problem ?? (await identitiesOf(login)).problems),
  );
  return [...new Set(found.flat())];
}
