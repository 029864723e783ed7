import { RESTJSONErrorCodes as Code, DiscordAPIError } from 'discord.js';

export const GONE = [Code.UnknownChannel, Code.UnknownMessage];
export const FORBIDDEN = [Code.MissingAccess, Code.MissingPermissions];
/** A message that will take no edit, however long that is put off. */
export const UNEDITABLE = [...GONE, ...FORBIDDEN, Code.InvalidActionOnArchivedThread];

export function hasCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof DiscordAPIError && codes.includes(Number(error.code));
}
