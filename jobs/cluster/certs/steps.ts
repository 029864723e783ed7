import { Failure, messageOf } from '../../../src/common/errors.ts';
import { inWords } from '../../../src/common/format.ts';
import {
  type CertificateFile,
  readCertificates,
  readKeyPair,
  rotateCertificates,
} from '../../../src/distros/certificates.ts';
import { readUnitStart } from '../../../src/distros/unit-start.ts';
import type { Disruption, Memo } from '../../../src/runs/api/index.ts';
import { done, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import { changeOn, underWayOn } from '../../steps/change-on.ts';
import { gateTimeout } from '../../steps/gates/services.ts';
import type { Step, StepContext } from '../../world.ts';
import { describeExpiry, firstLeafOf } from './expiry.ts';
import { type OwnLogin, ownLoginsIn } from './own-logins.ts';

export interface Turn {
  machine: string;
  unit: string;
  /** Its leaves before the renewal. */
  leaves: CertificateFile[];
}

/** What the last message must warn of. */
export const caveats: Memo<string[]> = { key: 'caveats' };

async function warnOf(step: StepContext, caveat: string): Promise<ReturnType<typeof warned>> {
  await step.remember(caveats, [...new Set([...(step.recall(caveats) ?? []), caveat])]);
  return warned(caveat);
}

export function rotate(cluster: string, { machine, unit }: Turn, disrupts: Disruption): Step {
  return {
    id: `rotate-${machine}`,
    title: `Rotate the certificates of ${machine}`,
    effect: 'reversible',
    // The old ones are deleted, and only the start that follows makes new ones.
    commits: true,
    disrupts,
    isUnderWay: underWayOn(machine),
    async act(step) {
      const [ssh, { program }] = [step.world.ssh(machine), step.world.cluster(cluster)];
      const script = rotateCertificates(ssh, program, await readUnitStart(ssh, program, unit));
      await changeOn(step, machine, 'Rotating the certificates', script);
      return done(`Rotated them, and started ${unit} on ${machine} again`);
    },
  };
}

/** A server makes those in `server/` at its start. Those in `agent/` come from an API that is up. */
export function readBack(cluster: string, { machine, leaves }: Turn, under: 'server/' | '' = ''): Step {
  const before = leaves.filter(({ file }) => file.startsWith(under));
  return {
    id: `read-back-${under}${machine}`,
    title: `Read the new dates on ${machine}`,
    effect: 'read',
    makesSafe: true,
    timeoutMs: gateTimeout(cluster),
    async act(step) {
      const now = await readCertificates(step.world.ssh(machine), step.world.cluster(cluster).program);
      const after = before.map(({ file }) => now.find((one) => one.file === file));
      const missing = before.find((_, index) => !after[index]);
      if (missing) return retry(`${machine} has yet to issue ${missing.file}`);
      const renewed = after.flatMap((one, index) =>
        one && one.expiresAt !== before[index]?.expiresAt ? one : [],
      );
      const first = firstLeafOf(renewed);
      if (!first) throw new Failure(`No certificate on ${machine} has a new date.`);
      const left = before.map(({ file }) => file).filter((file) => !renewed.some((one) => one.file === file));
      return left.length > 0
        ? await warnOf(step, `${machine} did not renew ${inWords(left, 3)}`)
        : done(`The first to go on ${machine} now ${describeExpiry(first.expiresAt)}`);
    },
  };
}

/** The leaf on a server that this login is a copy of. Any other was issued by its owner, who must renew it. */
export const originalOf = (login: OwnLogin, files: CertificateFile[]): CertificateFile | undefined =>
  files.find(
    ({ file, subject, issuer }) =>
      file.startsWith('server/') && subject === login.subject && issuer === login.issuer,
  );

/** Right after the first server, since the gates that follow need it. */
export function renewOwnLogins(cluster: string, server: string): Step {
  return {
    id: 'own-logins',
    title: "Renew Slipway's own certificates",
    effect: 'reversible',
    makesSafe: true,
    async act(step) {
      const { config, program, etcd } = step.world.cluster(cluster);
      const ssh = step.world.ssh(server);
      const files = await readCertificates(ssh, program);
      const outcomes = [];
      for (const login of ownLoginsIn(config)) {
        const original = originalOf(login, files);
        if (!original || original.expiresAt <= login.expiresAt) continue;
        const pair = await readKeyPair(ssh, program, original.file);
        outcomes.push(
          await login.replace(pair, `.before-${step.runId}`).then(
            () => done(`Renewed ${login.name}`),
            (error) =>
              warnOf(
                step,
                `${login.name} could not be rewritten (${messageOf(error)}). Copy ${original.file} and its key from ${server}`,
              ),
          ),
        );
      }
      etcd.reconnect();
      return outcomes.find(({ status }) => status === 'warned') ?? outcomes.at(-1) ?? skipped();
    },
  };
}
