import { element } from './dom.js';

const UNITS = { day: 86_400, hour: 3600, minute: 60 };

function relativeTime(seconds) {
  const gap = seconds - Date.now() / 1000;
  const [unit, length] = Object.entries(UNITS).find(([, span]) => Math.abs(gap) >= span) ?? ['second', 1];
  return new Intl.RelativeTimeFormat('en').format(Math.round(gap / length), unit);
}

/** As a notification shows it. */
export const firstLineOf = (content) => content.split('\n')[0].replace(/[*\\]/g, '');

/** The part of Discord's markdown that matters here. The earliest match wins, and then the first rule. */
const RULES = [
  [/\\([^\w\s]|_)/, ([, character]) => character],
  [/```\n?([\s\S]*?)\n?```\n?/, ([, code]) => element('pre', {}, code)],
  [/`([^`]+)`/, ([, code]) => element('code', {}, code)],
  [/\*\*((?:\\.|[^\\])+?)\*\*/, ([, text], about) => element('strong', {}, markdown(text, about))],
  [/([*_])((?:\\.|[^\\\n])+?)\1/, ([, , text], about) => element('em', {}, markdown(text, about))],
  [/^> (.*)\n?/m, ([, text], about) => element('blockquote', {}, markdown(text, about))],
  [/^-# (.*)/m, ([, text], about) => element('span', { className: 'subtext' }, markdown(text, about))],
  [
    /<@&?(\d+)>/,
    ([, id], { users, roles }) => {
      const named = [...Object.values(users), ...roles].find((one) => one.id === id);
      return element('span', { className: 'mention' }, `@${named?.username ?? named?.name}`);
    },
  ],
  [
    /<t:(\d+):R>/,
    ([, seconds]) =>
      element('time', { dateTime: new Date(seconds * 1000).toISOString() }, relativeTime(seconds)),
  ],
];

export function markdown(text, about) {
  const nodes = [];
  for (let rest = text; rest; ) {
    const [first] = RULES.map(([pattern, draw]) => ({ match: pattern.exec(rest), draw }))
      .filter(({ match }) => match)
      .sort((a, b) => a.match.index - b.match.index);
    if (!first) return [...nodes, rest];
    nodes.push(rest.slice(0, first.match.index), first.draw(first.match, about));
    rest = rest.slice(first.match.index + first.match[0].length);
  }
  return nodes;
}

export function refreshTimes() {
  for (const time of document.querySelectorAll('time'))
    time.textContent = relativeTime(Date.parse(time.dateTime) / 1000);
}
