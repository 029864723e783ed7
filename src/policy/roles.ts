import { UsageError } from '../common/errors.ts';

export const ROLES = ['viewer', 'operator', 'admin'] as const;
export type Role = (typeof ROLES)[number];

/** With no list of clusters or channels, it holds in all of them. */
export interface Grant {
  users: string[];
  roles: string[];
  clusters?: string[];
  channels?: string[];
}

export type Grants = Record<Role, Grant[]>;

export interface Right {
  role: Role;
  clusters?: string[];
}

export interface Actor {
  via: 'discord' | 'terminal' | 'schedule';
  id: string;
  name: string;
  /** As they stood at this very request, in that channel. A stranger has none. */
  rights: Right[];
}

export interface Member {
  userId: string;
  roleIds: readonly string[];
  /** The channel, and for a thread its parent too. */
  channelIds: readonly string[];
}

export class AccessDenied extends UsageError {}

export function rightsOf(grants: Grants, { userId, roleIds, channelIds }: Member): Right[] {
  const applies = ({ users, roles, channels }: Grant): boolean =>
    (users.includes(userId) || roles.some((id) => roleIds.includes(id))) &&
    (channels?.some((id) => channelIds.includes(id)) ?? true);
  return ROLES.flatMap((role) => grants[role].filter(applies).map(({ clusters }) => ({ role, clusters })));
}

/** The highest role in that cluster, or with none named, in any. */
export function roleIn({ rights }: Actor, cluster?: string): Role | undefined {
  return ROLES.findLast((role) =>
    rights.some(
      (right) =>
        right.role === role && (cluster === undefined || (right.clusters?.includes(cluster) ?? true)),
    ),
  );
}

export function holds(actor: Actor, needed: Role, cluster?: string): boolean {
  const role = roleIn(actor, cluster);
  return role !== undefined && ROLES.indexOf(role) >= ROLES.indexOf(needed);
}

export function requireRole(actor: Actor, needed: Role, what: string, cluster?: string): void {
  if (holds(actor, needed, cluster)) return;
  if (actor.rights.length === 0) {
    throw new AccessDenied(
      `You have no access to Slipway here. An admin can add your ID, ${actor.id}, to its config.`,
    );
  }
  throw new AccessDenied(
    `${what} needs the ${needed} role${cluster ? ` on ${cluster}` : ''}, and yours is ${roleIn(actor, cluster) ?? 'none'}.`,
  );
}

/** With no clusters, the role must be held in any one. */
export function requireRoleOnAll(actor: Actor, needed: Role, what: string, clusters: string[]): void {
  requireRole(actor, needed, what, clusters[0]);
  for (const cluster of clusters) requireRole(actor, needed, what, cluster);
}
