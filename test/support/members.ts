/** `seats('healthy* healthy stopped+')`: a star marks the leader, and a plus a learner. */
export function seats(text, extras = []) {
  return text.split(' ').map((word, index) => ({
    id: `${index + 1}`,
    node: `m${index + 1}`,
    condition: word.replace(/[*+]/g, ''),
    leader: word.includes('*'),
    learner: word.includes('+'),
    witness: false,
    ...extras[index],
  }));
}

export const observed = (members, rest = {}) => ({ members, alarms: [], disagreements: [], ...rest });
