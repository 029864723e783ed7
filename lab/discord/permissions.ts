import { HttpError } from '../http.ts';
import { INVITED_WITH } from './guild.ts';

const BITS = {
  'view-channel': 1n << 10n,
  'send-messages': 1n << 11n,
  'attach-files': 1n << 15n,
  'create-threads': 1n << 35n,
  'send-in-threads': 1n << 38n,
};
export type Permission = keyof typeof BITS;

/** What the bot may do in the channel and its threads: what it was invited with, less the channel's overwrite. */
export class Permissions {
  readonly denied = new Set<Permission>();

  get deniedBits(): bigint {
    return [...this.denied].reduce((all, permission) => all | BITS[permission], 0n);
  }

  get heldBits(): bigint {
    return BigInt(INVITED_WITH) & ~this.deniedBits;
  }

  require(permission: Permission): void {
    if (this.denied.has('view-channel')) throw new HttpError(403, 'Missing Access', 50001);
    if (this.denied.has(permission)) throw new HttpError(403, 'Missing Permissions', 50013);
  }
}
