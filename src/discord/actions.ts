import { type APIButtonComponent, ButtonStyle, ComponentType } from 'discord.js';
import { isButton } from '../common/blocks.ts';
import { raise, UsageError } from '../common/errors.ts';
import { truncate } from '../common/format.ts';
import type { Audience, ButtonPayloads, Payload } from '../runs/store/button-payloads.ts';
import type { Row } from './buttons.ts';
import type { Action } from './screen.ts';

const LONGEST_CUSTOM_ID = 100;
const LONGEST_LABEL = 80;
const PER_ROW = 5;
const KEPT = 'kept:';

export const isAction = (customId: string): boolean => customId.startsWith('/') || customId.startsWith(KEPT);

/** The buttons that belong to no question: next steps, and pages such as Details. None of them carries any right. */
export class Actions {
  constructor(
    private readonly payloads: Pick<ButtonPayloads, 'keep' | 'get'>,
    private readonly keepMs: number,
  ) {}

  async rowsFor(
    actions: Action[],
    audience: Audience,
    { keepMs = this.keepMs, hasPrimary = true } = {},
  ): Promise<Row[]> {
    const buttons = await Promise.all(
      actions.map(
        async (action, index): Promise<APIButtonComponent> => ({
          type: ComponentType.Button,
          style: hasPrimary && index === 0 && isButton(action) ? ButtonStyle.Primary : ButtonStyle.Secondary,
          label: truncate(isButton(action) ? action.button : action.label, LONGEST_LABEL),
          custom_id: await this.#customIdOf(action, audience, keepMs),
        }),
      ),
    );
    return Array.from({ length: Math.ceil(buttons.length / PER_ROW) }, (_, row) => ({
      type: ComponentType.ActionRow,
      components: buttons.slice(row * PER_ROW, (row + 1) * PER_ROW),
    }));
  }

  async payloadOf(customId: string): Promise<Payload> {
    if (!customId.startsWith(KEPT)) return { command: customId };
    return (
      (await this.payloads.get(customId.slice(KEPT.length))) ??
      raise(new UsageError('That button has expired. Type the command again.'))
    );
  }

  /** A short command is its own id, so that its button outlasts Redis's data. */
  async #customIdOf(action: Action, audience: Audience, keepMs: number): Promise<string> {
    if (isButton(action) && action.command.length <= LONGEST_CUSTOM_ID) return action.command;
    const payload = isButton(action) ? { command: action.command } : { ...audience, page: action.details };
    return KEPT + (await this.payloads.keep(payload, keepMs));
  }
}
