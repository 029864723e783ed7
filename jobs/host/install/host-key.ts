import { Refusal, raise, Unreachable } from '../../../src/common/errors.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done } from '../../../src/runs/api/index.ts';
import type { PresentedKey } from '../../../src/ssh/connection.ts';
import type { Step, StepContext } from '../../world.ts';
import { presentedKeyAt } from './login.ts';

interface Found {
  key: PresentedKey;
  /** Set if the machine answers at `install.port`, and not at its own. */
  port?: number;
}

export const approvedKey: Memo<Found> = { key: 'host-key' };

async function findSshd(step: StepContext, host: string, installerPort: number | undefined): Promise<Found> {
  try {
    return { key: await step.world.ssh(host).presentedKey() };
  } catch (error) {
    if (!(error instanceof Unreachable) || installerPort === undefined) throw error;
    const key = await presentedKeyAt(step, host, installerPort).catch(() => raise(error));
    return installerPort === step.world.ssh(host).settings.port ? { key } : { key, port: installerPort };
  }
}

/** A question and not a confirmation, so that `--yes` can't answer it: only a person can have compared the key. */
export async function requireApproval(
  step: StepContext,
  host: string,
  key: PresentedKey,
  why: string,
): Promise<void> {
  if (key.trust === 'revoked') throw new Refusal(`The host key of ${host} (${key.fingerprint}) is revoked.`);
  const question = `host-key-${key.fingerprint}`;
  if (key.trust === 'trusted' || step.answerTo(question, [key.key]) === 'trust') return;
  const file = `/etc/ssh/ssh_host_${/ed25519|ecdsa|rsa/.exec(key.type)?.[0]}_key.pub`;
  await step.ask({
    key: question,
    covers: [key.key],
    blocks: [
      { heading: `Is this the host key of ${host}?` },
      why,
      { code: key.fingerprint },
      "Compare it with what this prints on the machine's own console:",
      { code: `ssh-keygen -lf ${file}` },
    ],
    choices: [
      { id: 'trust', label: 'Confirm host key', style: 'danger', role: 'admin' },
      { id: 'cancel', label: 'Cancel', style: 'plain' },
    ],
  });
}

/** Nothing logs in before this. The key is trusted for this run only, until the new system is seen to have it. */
export function checkHostKey(
  host: string,
  expected: string | undefined,
  installerPort: number | undefined,
): Step {
  return {
    id: 'host-key',
    title: `Check the host key of ${host}`,
    effect: 'read',
    async act(step) {
      const { key, port } = await findSshd(step, host, installerPort);
      const bare = (fingerprint: string): string => fingerprint.replace(/^SHA256:/i, '');
      if (expected !== undefined && bare(expected) !== bare(key.fingerprint))
        throw new Refusal(`${host} shows the host key ${key.fingerprint}, which is not the one given.`);
      if (expected === undefined || key.trust === 'revoked')
        await requireApproval(
          step,
          host,
          key,
          'It is not on record. An installer makes a new one at each boot.',
        );
      await step.remember(approvedKey, { key, port });
      return done(
        `The host key of ${host} is ${key.trust === 'trusted' ? 'on record' : `approved: ${key.fingerprint}`}`,
      );
    },
  };
}
