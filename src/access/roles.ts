import { AccessDenied } from '../common/errors.ts';

export const ROLES = ['viewer', 'operator', 'admin'] as const;
export type Role = (typeof ROLES)[number];

export type Grants = Record<Role, { users: string[]; roles: string[] }>;

export interface Actor {
  via: 'discord' | 'terminal' | 'schedule';
  id: string;
  name: string;
  /** As it stood at this very request; absent for a stranger. */
  role?: Role;
}

/** The highest role granted to the user, or to one of their Discord roles. */
export function roleOf(grants: Grants, userId: string, discordRoles: readonly string[]): Role | undefined {
  return ROLES.findLast(
    (role) =>
      grants[role].users.includes(userId) || grants[role].roles.some((id) => discordRoles.includes(id)),
  );
}

export function holds(actor: Actor, needed: Role): boolean {
  return actor.role !== undefined && ROLES.indexOf(actor.role) >= ROLES.indexOf(needed);
}

export function requireRole(actor: Actor, needed: Role, what: string): void {
  if (holds(actor, needed)) return;
  if (!actor.role) {
    throw new AccessDenied(
      `You have no access to Slipway. An admin can add your ID, ${actor.id}, to its config.`,
    );
  }
  throw new AccessDenied(`${what} needs the ${needed} role, and yours is ${actor.role}.`);
}
