import { type APIActionRowComponent, type APIButtonComponent, ButtonStyle, ComponentType } from 'discord.js';
import type { Prompt, Run } from '../runs/api/record.ts';
import { hasStopped } from '../runs/api/status.ts';

export type Row = APIActionRowComponent<APIButtonComponent>;

export interface ButtonTarget {
  run: string;
  prompt: number;
  choice: string;
}

const STYLES = {
  primary: ButtonStyle.Primary,
  plain: ButtonStyle.Secondary,
  danger: ButtonStyle.Danger,
} as const;

/** It only points at a prompt. What the button means, and who may press it, is read from the run. */
export function customIdOf({ run, prompt, choice }: ButtonTarget): string {
  return `${run}:${prompt}:${choice}`;
}

export function parseCustomId(customId: string): ButtonTarget | undefined {
  const [, run, prompt, choice] = /^([a-z0-9]+):(\d+):([\w-]+)$/.exec(customId) ?? [];
  return run && choice ? { run, prompt: Number(prompt), choice } : undefined;
}

export function buttonsFor(run: string, prompt: Pick<Prompt, 'number' | 'choices'>): Row[] {
  const components = prompt.choices.map(
    ({ id, label, style }): APIButtonComponent => ({
      type: ComponentType.Button,
      style: STYLES[style],
      label,
      custom_id: customIdOf({ run, prompt: prompt.number, choice: id }),
    }),
  );
  return [{ type: ComponentType.ActionRow, components }];
}

/** No prompt has this number: it marks the buttons on a card. */
export const ON_CARD = 0;

export function cardButtonsFor({ id, board, pauseRequest, role, state, phases }: Run): Row[] {
  if (!board || hasStopped({ state }) || phases.some(({ status }) => status === 'recovered')) return [];
  const labels = pauseRequest
    ? ['Resume', ...(pauseRequest.action === 'pause' ? ['Stop'] : [])]
    : ['Pause', 'Stop'];
  return buttonsFor(id, {
    number: ON_CARD,
    choices: labels.map((label) => ({ id: label.toLowerCase(), label, style: 'plain', role })),
  });
}
