import { z } from 'zod';
import { lastLines } from '../../src/common/format.ts';
import { findGuest } from '../../src/config/inventory.ts';
import { saveAttachment } from '../../src/state/run-folders.ts';
import { readGuestLog } from '../steps/nix/logs.ts';
import type { Runbook } from '../world.ts';

const LINES = 500;

export const guestLogs: Runbook<{ guest: string }> = {
  name: 'guest-logs',
  version: 1,
  kind: 'read',
  input: z.object({ guest: z.string() }),
  title: ({ guest }) => `Logs of ${guest}`,

  async run({ world, folder, redact }, { guest }) {
    const { host } = findGuest(world.config, guest);
    const log = redact(await readGuestLog(world, guest, LINES));
    const attachment = `microvm-${guest}.log`;
    await saveAttachment(folder(), attachment, `${log}\n`);
    return {
      blocks: [{ heading: `microvm@${guest} on ${host}` }, { code: lastLines(log, 6) || 'No entries' }],
      attachment,
      result: { guest, log },
    };
  },
};
