import { expect } from 'vitest';
import { until } from '../../lab/wait.ts';
import { expectOneScreen, isPrivate, labelsOf, opened } from './messages.ts';

const END = /^(?:<@\d+> )?([A-Z][a-z ]+) · run \w+$/m;

/** A changing run, as a person sees it in Discord. */
export class RunHandle {
  #read = new Set();

  constructor(discord, id, timeoutMs = 150_000) {
    this.timeoutMs = timeoutMs;
    this.discord = discord;
    this.id = id;
  }

  get cards() {
    return this.discord.messages.all.filter(({ content }) => content.includes(`-# run ${this.id} `));
  }

  get thread() {
    const cards = this.cards.map(({ id }) => id);
    return this.discord.messages.all.filter(
      (message) => cards.includes(message.channel_id) && !isPrivate(message),
    );
  }

  /** With the steps that a progress message has since dropped to make room. */
  get text() {
    const linesEverIn = ({ id }) =>
      this.discord.rest.requests
        .filter(({ path, body }) => path.endsWith(`/messages/${id}`) && body?.content)
        .flatMap(({ body }) => body.content.split('\n'));
    return this.thread
      .flatMap((message) =>
        labelsOf(message).includes('All steps')
          ? [...new Set([...linesEverIn(message), ...message.content.split('\n')])]
          : message.content,
      )
      .join('\n');
  }

  #unreadEnd() {
    return this.discord.messages.all.find(
      ({ id, content }) => END.test(content) && content.endsWith(this.id) && !this.#read.has(id),
    );
  }

  #failWithThread(error) {
    throw new Error(`${error.message}\n${this.cards[0]?.content}\n${this.text}`);
  }

  /** The next message with live buttons, other than the card. Fails at once if the run stops first. */
  async prompt(isOffer = false) {
    const found = await until(`a prompt in run ${this.id}`, () => {
      const isOurs = (message) =>
        message.components[0]?.components[0].custom_id.startsWith(`${this.id}:`) &&
        labelsOf(message).includes('End the wait now') === isOffer &&
        !this.cards.some(({ id }) => id === message.id);
      return (
        this.discord.messages.all.find((message) => isOurs(message) && !this.#read.has(message.id)) ??
        this.#unreadEnd()
      );
    }).catch((error) => this.#failWithThread(error));
    expect(found.content).not.toMatch(END);
    this.#read.add(found.id);
    return found;
  }

  /** The buttons that stand beside an observation window. */
  offer() {
    return this.prompt(true);
  }

  /** Returns the private reply, if the press drew one. */
  async press(prompt, label, { user = 'admin', typed } = {}) {
    const { messageId } = await this.discord.press(user, prompt.id, label, typed);
    return this.discord.messages.all.find(({ id }) => id === messageId && id !== prompt.id);
  }

  async confirm({ prompt, ...options } = {}) {
    const asked = prompt ?? (await this.prompt());
    const refusal = await this.press(
      asked,
      labelsOf(asked).find((label) => label.startsWith('Confirm')),
      options,
    );
    expect(refusal?.content).toBeUndefined();
    return asked;
  }

  /** Confirms the open prompt, if there is one. True once the run has stopped. */
  async confirmWhatIsAsked(typed) {
    for (const message of this.thread) {
      const label = labelsOf(message).find((text) => text.startsWith('Confirm'));
      if (label) await this.press(message, label, { typed });
    }
    return this.#unreadEnd() !== undefined;
  }

  saw(text) {
    return until(`"${text}" in run ${this.id}`, () => this.text.includes(text)).catch((error) =>
      this.#failWithThread(error),
    );
  }

  /** The message that announces the run's next stop, which must be in this state, `opened`. */
  async ends(state) {
    const message = await until(`the end of run ${this.id}`, () => this.#unreadEnd(), {
      timeoutMs: this.timeoutMs,
    }).catch((error) => this.#failWithThread(error));
    this.#read.add(message.id);
    expect(
      END.exec(message.content)[1].toLowerCase().replace(' ', '-'),
      `${this.text}\n${message.content}`,
    ).toBe(state);
    if (!this.cards[0]?.content.includes(' · dry run')) expectOneScreen(message);
    return await opened(this.discord, message);
  }
}
