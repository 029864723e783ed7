import { element } from './dom.js';
import { firstLineOf, markdown } from './markdown.js';

export const EPHEMERAL = 1 << 6;
const LOADING = 1 << 7;
const BUTTON_CLASSES = { 1: 'primary', 3: 'primary', 4: 'danger' };

export const pings = ({ mentions, mention_roles }, me, { roles }) =>
  mentions.some(({ id }) => id === me.id) ||
  roles.some(({ id, members }) => mention_roles.includes(id) && members.includes(me.username));

export function drawMessage(message, { me, about, replies, answered, onPress, onOpenThread }) {
  const { interaction_metadata: interaction, thread } = message;
  const time = new Date(message.timestamp).toLocaleTimeString([], { hour: '2-digit', minute: '2-digit' });
  const buttons = message.components
    .flatMap((row) => row.components)
    .map(({ label, style, disabled }) =>
      element(
        'button',
        {
          type: 'button',
          className: BUTTON_CLASSES[style] ?? '',
          disabled,
          onclick: () => onPress(message, label),
        },
        label,
      ),
    );
  return element(
    'article',
    { className: pings(message, me, about) ? 'message pinged' : 'message' },
    answered && element('div', { className: 'faint' }, `↱ ${firstLineOf(answered)}`),
    interaction?.name &&
      element('div', { className: 'faint' }, `${interaction.user.username} used ${interaction.name}`),
    element(
      'div',
      {},
      element('span', { className: 'author' }, message.author.username),
      element('span', { className: 'faint' }, ` ${time}`),
    ),
    element(
      'div',
      { className: 'content' },
      message.flags & LOADING ? 'Slipway is thinking…' : markdown(message.content, about),
    ),
    message.attachments.map(({ url, filename }) =>
      element('div', {}, element('a', { href: url, target: '_blank' }, `📎 ${filename}`)),
    ),
    buttons.length > 0 && element('div', { className: 'buttons' }, buttons),
    message.flags & EPHEMERAL && element('div', { className: 'faint' }, 'Only you can see this'),
    thread &&
      element(
        'button',
        { type: 'button', className: 'thread', onclick: () => onOpenThread(thread.id) },
        `Open thread · ${replies} ›`,
      ),
  );
}
