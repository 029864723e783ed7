const DISCORD_EPOCH = 1420070400000n;
let sequence = 0n;

export function snowflake(): string {
  sequence += 1n;
  return String(((BigInt(Date.now()) - DISCORD_EPOCH) << 22n) + (sequence % (1n << 22n)));
}

export const BOT_TOKEN = 'lab-token-that-opens-nothing';
export const GUILD_ID = '910000000000000001';
export const CHANNEL_ID = '910000000000000002';
export const OPERATORS_ROLE_ID = '910000000000000003';
export const APPLICATION_ID = '910000000000000004';
export const BOT_ROLE_ID = '910000000000000005';
export const ADMINS_ROLE_ID = '910000000000000006';

/** What the invite link asks for. Discord gives it to a role of the bot's own. */
export const INVITED_WITH = '309237763072';

export interface User {
  id: string;
  username: string;
  discriminator: '0';
  global_name: null;
  avatar: null;
  bot?: true;
}

const user = (id: string, username: string): User => ({
  id,
  username,
  discriminator: '0',
  global_name: null,
  avatar: null,
});

export const BOT_USER: User = { ...user(APPLICATION_ID, 'Slipway'), bot: true };

export const USERS = {
  admin: user('920000000000000001', 'admin'),
  admin2: user('920000000000000002', 'admin2'),
  operator: user('920000000000000003', 'operator'),
  viewer: user('920000000000000004', 'viewer'),
  stranger: user('920000000000000005', 'stranger'),
};
export type UserName = keyof typeof USERS;

export const CHANNEL = {
  id: CHANNEL_ID,
  type: 0,
  guild_id: GUILD_ID,
  name: 'cluster',
  position: 0,
  permission_overwrites: [],
};

interface Role {
  id: string;
  name: string;
  permissions: string;
  mentionable: boolean;
  position: number;
  color: number;
  flags: number;
}

const role = (id: string, name: string, permissions = '0'): Role => ({
  id,
  name,
  permissions,
  mentionable: false,
  position: 0,
  color: 0,
  flags: 0,
});

export const GUILD = {
  id: GUILD_ID,
  name: 'Lab',
  owner_id: USERS.admin.id,
  roles: [
    role(GUILD_ID, '@everyone'),
    role(OPERATORS_ROLE_ID, 'operators'),
    role(BOT_ROLE_ID, 'Slipway', INVITED_WITH),
    { ...role(ADMINS_ROLE_ID, 'admins'), mentionable: true },
  ],
  channels: [CHANNEL],
  members: [],
  emojis: [],
  features: [],
  unavailable: false,
};
