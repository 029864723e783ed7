import { Refusal } from '../../src/common/errors.ts';
import { done, retry } from '../../src/runs/api/index.ts';
import type { Step, World } from '../world.ts';

/** One field of one object. The empty string stands for "not set". */
export interface Field {
  /** As it reads after "Set". */
  name: string;
  read(world: World): Promise<string>;
  write(world: World, value: string): Promise<void>;
}

function setTo(id: string, field: Field, value: string): Step {
  const title = value ? `Set ${field.name} to ${value}` : `Clear ${field.name}`;
  return {
    id,
    title,
    effect: 'reversible',
    isDone: async ({ world }) => (await field.read(world)) === value,
    async act({ world }) {
      await field.write(world, value);
      return (await field.read(world)) === value
        ? done(title.replace(/^Clear/, 'Cleared'))
        : retry(`${field.name} did not take the change`);
    },
  };
}

/** Changes it from what the plan showed, reads it back, and puts it back in an undo. */
export function setValue(field: Field, from: string, to: string): Step {
  return {
    ...setTo('set', field, to),
    async guard({ world }) {
      if ((await field.read(world)) === from) return undefined;
      throw new Refusal(`Something else has changed ${field.name} since the plan was made.`);
    },
    undo: [setTo('set-back', field, from)],
  };
}
