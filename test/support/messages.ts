import { expect } from 'vitest';
import { EPHEMERAL } from '../../lab/discord/limits.ts';
import { until } from '../../lab/wait.ts';

const PAGES = ['Details', 'Boot log'];

const buttonsOf = (message) => message.components.flatMap((row) => row.components);
const allLabelsOf = (message) => buttonsOf(message).map(({ label }) => label);
export const pagesOf = (message) => allLabelsOf(message).filter((label) => PAGES.includes(label));
/** Of the buttons that do something. */
export const labelsOf = (message) => allLabelsOf(message).filter((label) => !PAGES.includes(label));
export const isPrivate = ({ flags }) => Boolean(flags & EPHEMERAL);

/** The next steps that a message offers, as they would be typed. */
export const commandsOf = (message) =>
  buttonsOf(message)
    .map(({ custom_id }) => custom_id)
    .filter((id) => id.startsWith('/'));

export const filesOf = (discord, { attachments }) =>
  attachments.map(({ id }) => discord.messages.files.get(id).data.toString());

/** The bot's answer to a command or a press, once it has stopped thinking. */
export const replyTo = (discord, { messageId }) =>
  until('an answer', () => discord.messages.all.find(({ id, content }) => id === messageId && content));

/**
 * A message with all that it leads to. `shown` is its own text, and `content` is that, then the pages behind its
 * buttons, then the commands of the other buttons.
 */
export async function opened(discord, message, user = 'admin') {
  const pages = [];
  for (const label of pagesOf(message)) {
    const page = await replyTo(discord, await discord.press(user, message.id, label));
    pages.push(filesOf(discord, page)[0] ?? page.content, ...commandsOf(page));
  }
  const content = [message.content, ...pages, ...commandsOf(message)].join('\n');
  return { ...message, shown: message.content, content };
}

/** A phone shows about 20 lines of 42 characters. */
export function expectOneScreen({ content }) {
  const rows = content.split('\n').reduce((sum, { length }) => sum + Math.max(1, Math.ceil(length / 42)), 0);
  expect(rows, content).toBeLessThanOrEqual(20);
}
