import { element } from './dom.js';

function relativeTime(seconds) {
  const gap = seconds - Date.now() / 1000;
  const [amount, unit] = Math.abs(gap) < 60 ? [gap, 'second'] : [gap / 60, 'minute'];
  return new Intl.RelativeTimeFormat('en').format(Math.round(amount), unit);
}

/** The part of Discord's markdown that matters here. The earliest match wins, and then the first rule. */
const RULES = [
  [/\\([^\w\s]|_)/, ([, character]) => character],
  [/```\n?([\s\S]*?)\n?```\n?/, ([, code]) => element('pre', {}, code)],
  [/`([^`]+)`/, ([, code]) => element('code', {}, code)],
  [/\*\*((?:\\.|[^\\])+?)\*\*/, ([, text], users) => element('strong', {}, markdown(text, users))],
  [/([*_])((?:\\.|[^\\\n])+?)\1/, ([, , text], users) => element('em', {}, markdown(text, users))],
  [/^-# (.*)/m, ([, text], users) => element('span', { className: 'subtext' }, markdown(text, users))],
  [
    /<@(\d+)>/,
    ([, id], users) =>
      element('span', { className: 'mention' }, `@${users.find((user) => user.id === id)?.username}`),
  ],
  [
    /<t:(\d+):R>/,
    ([, seconds]) =>
      element('time', { dateTime: new Date(seconds * 1000).toISOString() }, relativeTime(seconds)),
  ],
];

export function markdown(text, users) {
  const nodes = [];
  for (let rest = text; rest; ) {
    const [first] = RULES.map(([pattern, draw]) => ({ match: pattern.exec(rest), draw }))
      .filter(({ match }) => match)
      .sort((a, b) => a.match.index - b.match.index);
    if (!first) return [...nodes, rest];
    nodes.push(rest.slice(0, first.match.index), first.draw(first.match, users));
    rest = rest.slice(first.match.index + first.match[0].length);
  }
  return nodes;
}

export function refreshTimes() {
  for (const time of document.querySelectorAll('time'))
    time.textContent = relativeTime(Date.parse(time.dateTime) / 1000);
}
