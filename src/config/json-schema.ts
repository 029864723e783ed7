import { z } from 'zod';
import { configSchema, grant } from './schema.ts';
import { ANCHOR_HOLDER } from './shape.ts';
import { discordId } from './values.ts';

type JsonSchema = z.core.JSONSchema.BaseSchema;

function become(schema: JsonSchema, replacement: JsonSchema): void {
  for (const key of Object.keys(schema)) delete schema[key];
  Object.assign(schema, replacement);
}

/** For editors: the config's schema, loosened where the loader takes more than it says. */
export function configJsonSchema(): JsonSchema {
  const schema = z.toJSONSchema(configSchema({ folder: '.', env: {}, secrets: [] }), {
    target: 'draft-7',
    io: 'input',
    override({ zodSchema, jsonSchema }) {
      if (zodSchema === discordId)
        become(jsonSchema, { anyOf: [{ ...jsonSchema }, { type: 'number', minimum: 1e14 }] });
      // One grant stands for a list of one.
      if (zodSchema instanceof z.ZodArray && zodSchema.element === grant)
        become(jsonSchema, { anyOf: [jsonSchema.items as JsonSchema, { ...jsonSchema }] });
      // A key with nothing after it takes every default.
      if (jsonSchema.type === 'object' && !jsonSchema.required)
        Object.assign(jsonSchema, { type: ['object', 'null'] });
    },
  });
  return { title: "Slipway's config", ...schema, patternProperties: { [ANCHOR_HOLDER.source]: {} } };
}
