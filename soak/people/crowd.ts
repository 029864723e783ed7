import type { UserName } from '../../lab/discord/guild.ts';
import type { Random } from '../random.ts';

/** Those with no right to change anything try now and then too. */
export const anyone = (random: Random): UserName =>
  random.keyOf({ admin: 7, admin2: 5, operator: 7, viewer: 1, stranger: 1 });

export const anAdmin = (random: Random): UserName => random.pick(['admin', 'admin2']);
