import { RESTJSONErrorCodes as Code, DiscordAPIError, type REST, Routes } from 'discord.js';
import { truncate } from '../common/format.ts';
import type { Prompt, Report, Run, RunState, StoredEvent } from '../runs/api/record.ts';
import type { Actions } from './actions.ts';
import { NOT_ATTACHED, sendWithAttachments } from './attachments.ts';
import { buttonsFor, cardButtonsFor, type Row } from './buttons.ts';
import { cardFor, describeState, headingOf } from './card.ts';
import { endingFor } from './ending.ts';
import { hasCode, UNEDITABLE } from './errors.ts';
import { CONTENT_LIMIT, escapeText, relativeTime, render, renderInFull } from './markdown.ts';
import { Poster } from './poster.ts';
import { progressFor } from './progress.ts';
import { type Action, fitScreen, takeApart } from './screen.ts';
import type { View } from './view.ts';

export interface DrawingParts {
  rest: REST;
  actions: Actions;
  stateDir: string;
}

/** Room for a mention, and for the line about expiry or the answer. */
const BODY_LIMIT = CONTENT_LIMIT - 200;
/** Far more than a message shows. `/runs show` has them all. */
const MOST_LINES_KEPT = 200;

/** Brings Discord up to date with one run. It can die at any point, and be run again without repeating a message. */
export class Drawing {
  readonly #poster: Poster;

  constructor(
    private readonly parts: DrawingParts,
    private readonly run: Run,
    private readonly channel: NonNullable<Run['channel']>,
    private readonly view: View,
    private readonly save: () => Promise<void>,
  ) {
    this.#poster = new Poster(parts.rest, channel.id, view, save);
  }

  /** False if an edit has had to be put off. New messages never wait for one. */
  async draw(events: StoredEvent[]): Promise<boolean> {
    if (!this.view.card) await this.#postCard();
    if (!this.view.thread) await this.#openThread();
    for (const event of events) {
      if (event.type === 'line') this.#addLine(event.text, event.machine);
      else await this.#drawEvent(event);
      this.view.cursor = event.sequence;
      if (event.type !== 'line' || event === events.at(-1)) await this.save();
    }
    const drawn = [await this.#drawProgress(), await this.#editSettled(), await this.#editCard()];
    return drawn.every(Boolean);
  }

  async #postCard(): Promise<void> {
    const content = cardFor(this.run, Date.now());
    const id = await this.#poster.post(this.channel.id, {
      nonce: `${this.run.id}-card-${this.view.cardsPosted}`,
      content,
      components: cardButtonsFor(this.run),
    });
    this.view.card = { channel: this.channel.id, id, content };
    this.view.cardsPosted += 1;
    await this.save();
  }

  async #editCard(): Promise<boolean> {
    const { card } = this.view;
    const content = cardFor(this.run, Date.now());
    if (!card || card.content === content) return true;
    try {
      if (!(await this.#poster.edit(card, { content, components: cardButtonsFor(this.run) }))) return false;
      card.content = content;
      await this.save();
    } catch (error) {
      if (!hasCode(error, Code.UnknownMessage, Code.InvalidActionOnArchivedThread)) throw error;
      await this.#postCard();
    }
    return true;
  }

  async #openThread(): Promise<void> {
    const { channel, view, run } = this;
    let thread = channel.id;
    if (!channel.isThread && view.card) {
      const body = { name: truncate(`${run.title} · ${run.id}`, 100), auto_archive_duration: 1440 };
      try {
        await this.parts.rest.post(Routes.threads(channel.id, view.card.id), { body });
        thread = view.card.id;
      } catch (error) {
        if (hasCode(error, Code.ThreadAlreadyCreatedForMessage)) thread = view.card.id;
        else if (!(error instanceof DiscordAPIError)) throw error;
      }
    }
    if (thread !== channel.id && run.requester.via === 'discord') {
      await this.parts.rest.put(Routes.threadMembers(thread, run.requester.id)).catch(() => undefined);
    }
    view.thread = thread;
    await this.save();
  }

  #addLine(text: string, machine: string | undefined): void {
    const { view } = this;
    const own = machine ? view.progress.findIndex((one) => one.machine === machine) : view.progressInHand;
    const progress = view.progress[own ?? -1] ?? { machine, lines: [], timesPosted: 0 };
    if (!view.progress.includes(progress)) view.progress.push(progress);
    progress.lines = [...progress.lines, text].slice(-MOST_LINES_KEPT);
    view.progressInHand = view.progress.indexOf(progress);
  }

  async #drawProgress(): Promise<boolean> {
    let isCurrent = true;
    for (const [index, progress] of this.view.progress.entries()) {
      const { content, actions } = progressFor(this.run.id, progress.lines, progress.machine);
      if (progress.message?.content === content) continue;
      const components = await this.#rowsFor(actions);
      if (!progress.message) await this.#postProgress(index, content, components);
      else {
        try {
          if (await this.#poster.edit(progress.message, { content, components }))
            progress.message.content = content;
          else isCurrent = false;
        } catch (error) {
          if (!hasCode(error, ...UNEDITABLE)) throw error;
          progress.message = undefined;
          await this.#postProgress(index, content, components);
        }
      }
      await this.save();
    }
    return isCurrent;
  }

  async #postProgress(index: number, content: string, components: Row[]): Promise<void> {
    const progress = this.view.progress[index] as View['progress'][number];
    const nonce = `${this.run.id}-p${index}-${progress.timesPosted}`;
    // A try that was cut off may have arrived, with fewer lines.
    const { unconfirmed } = this.view;
    const sent = unconfirmed?.nonce === nonce ? unconfirmed.content : content;
    await this.#poster.inThread(async (channel) => {
      const id = await this.#poster.post(channel, { nonce, content: sent, components });
      progress.message = { channel, id, content: sent };
    });
    progress.timesPosted += 1;
    if (sent !== content) await this.#drawProgress();
  }

  async #drawEvent(event: Exclude<StoredEvent, { type: 'line' }>): Promise<void> {
    if (event.type === 'prompt-closed') return await this.#closePrompt(event.number, event.text);
    const nonce = `${this.run.id}-${event.sequence}`;
    await this.#drawProgress();
    if (event.type === 'stop') return await this.#postStop(nonce, event.state, event.report);
    await this.#postPrompt(nonce, event.prompt);
    // What follows the plan stands below it.
    if (!this.view.hasAsked) this.view.progressInHand = undefined;
    this.view.hasAsked = true;
  }

  async #postStop(nonce: string, state: RunState, report: Report): Promise<void> {
    const { run } = this;
    const { attachment } = report;
    // A dry run's end is its plan, of which nothing is folded away.
    const plan = run.dryRun && state === 'succeeded' && takeApart([headingOf(run, state), ...report.blocks]);
    const { content: inFull, overflow } = plan ? render(plan.text, BODY_LIMIT) : {};
    const footer = `${this.#mention()}${describeState(state)} · run ${run.id}`;
    const leftOut = `-# ${NOT_ATTACHED}${attachment ? ` It is in the state folder, in runs/${run.id}.` : ''}`;
    await this.#poster.inThread((channel) =>
      sendWithAttachments(
        this.parts.stateDir,
        run.id,
        { overflow, attachment },
        async (files, areLeftOut) => {
          const below = areLeftOut ? `${leftOut}\n${footer}` : footer;
          const { content, actions } = plan
            ? { content: `${inFull}\n${below}`, actions: plan.actions }
            : fitScreen(endingFor(run, state, report), below);
          const components = await this.#rowsFor(actions);
          await this.#poster.post(channel, { nonce, content, components, ping: this.#requester(), files });
        },
      ),
    );
  }

  /** Nothing that is consented to may be hidden, so a long prompt takes several messages, with the buttons last. */
  async #postPrompt(nonce: string, prompt: Prompt): Promise<void> {
    const { text, actions } = takeApart(prompt.blocks);
    const parts = renderInFull(text, BODY_LIMIT);
    const content = parts.pop() ?? '';
    // A question that was settled while Discord was away is history: no buttons, and no ping.
    const isOpen = this.run.prompt?.number === prompt.number;
    const expiry = prompt.expiresAt ? `Expires ${relativeTime(prompt.expiresAt)}.` : '';
    const needsAnswer = isOpen && prompt.kind !== 'offer';
    await this.#poster.inThread(async (channel) => {
      await this.#postParts(channel, nonce, parts);
      const id = await this.#poster.post(channel, {
        nonce,
        content: needsAnswer ? `${content}\n${this.#mention()}${expiry}`.trim() : content,
        ping: needsAnswer ? this.#requester() : undefined,
        components: isOpen
          ? [...buttonsFor(this.run.id, prompt), ...(await this.#rowsFor(actions, false))]
          : [],
      });
      this.view.prompts[prompt.number] = { channel, id, content };
    });
    this.view.promptParts = undefined;
  }

  /** If the thread is lost halfway, they start over in the channel, under nonces of their own. */
  async #postParts(channel: string, nonce: string, parts: string[]): Promise<void> {
    const { view } = this;
    const posted = view.promptParts?.channel === channel ? view.promptParts.posted : 0;
    const place = channel === this.channel.id ? 'c' : 't';
    for (const [index, content] of parts.entries()) {
      if (index < posted) continue;
      await this.#poster.post(channel, { nonce: `${nonce}-${place}${index}`, content });
      // The next post saves this before it sends anything.
      view.promptParts = { channel, posted: index + 1 };
    }
  }

  async #closePrompt(number: number, text: string): Promise<void> {
    const message = this.view.prompts[number];
    if (!message) return;
    const content = `${message.content}\n-# ${escapeText(truncate(text, 90))}`;
    this.view.settled.push({ ...message, content });
    delete this.view.prompts[number];
    await this.#editSettled();
  }

  async #editSettled(): Promise<boolean> {
    for (const message of [...this.view.settled]) {
      const isOver = await this.#poster
        .edit(message, { content: message.content, components: [] })
        .catch((error) => {
          // The buttons are dead either way: a click is checked against the run.
          if (!hasCode(error, ...UNEDITABLE)) throw error;
          return true;
        });
      if (!isOver) return false;
      this.view.settled.shift();
      await this.save();
    }
    return true;
  }

  #rowsFor(actions: Action[], hasPrimary = true): Promise<Row[]> {
    return this.parts.actions.rowsFor(
      actions,
      { clusters: this.run.cluster ? [this.run.cluster] : [] },
      { hasPrimary },
    );
  }

  #requester(): string | undefined {
    return this.run.requester.via === 'discord' ? this.run.requester.id : undefined;
  }

  #mention(): string {
    const id = this.#requester();
    return id ? `<@${id}> ` : '';
  }
}
