import type { Actor } from './roles.ts';

/** From the most lenient to the strictest. */
const RULES = ['off', 'irreversible', 'all'] as const;
export type TwoPersonRule = (typeof RULES)[number];

export function strictest(rules: TwoPersonRule[]): TwoPersonRule {
  return RULES.findLast((rule) => rules.includes(rule)) ?? 'off';
}

export function needsSecondPerson(rule: TwoPersonRule, isIrreversible: boolean): boolean {
  return rule === 'all' || (rule === 'irreversible' && isIrreversible);
}

/** A terminal always counts as a second person: whoever has one has the config, and could switch the rule off. */
export function isSecondPerson(approver: Actor, requester: Actor): boolean {
  return approver.via !== 'discord' || approver.id !== requester.id;
}
