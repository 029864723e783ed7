import fc from 'fast-check';
import { expect, test } from 'vitest';
import { button, plainText } from '../../src/common/blocks.ts';
import { inPlainWords } from '../../src/discord/plain-words.ts';
import { progressFor } from '../../src/discord/progress.ts';
import { fitScreen } from '../../src/discord/screen.ts';
import { expectOneScreen } from '../support/messages.ts';

test('any message fits one screen, and whatever is left out is under Details', () => {
  const text = fc
    .array(fc.constantFrom('pod', 'a'.repeat(50), '*', '\n', ' '), { maxLength: 60 })
    .map((parts) => parts.join(' '));
  const block = fc.oneof(
    text,
    ...['code', 'quote', 'heading'].map((kind) => text.map((own) => ({ [kind]: own }))),
  );
  fc.assert(
    fc.property(fc.array(block, { maxLength: 30 }), (blocks) => {
      const { content, actions } = fitScreen([{ heading: 'Outcome' }, ...blocks], 'Failed · run abc');
      expectOneScreen({ content });
      expect(content).toMatch(/^\*\*Outcome\*\*\n[\s\S]*Failed · run abc$/);
      if (content.includes('The rest is under Details'))
        expect(actions.at(-1).details.slice(1)).toEqual(blocks);
    }),
    { seed: 16 },
  );
});

test('a next step is offered once, and an error code only under Details', () => {
  const health = button('Health', '/cluster health');
  const { content, actions } = fitScreen(['SSH to host-c: read ECONNRESET.', health, health]);
  expect(content).toBe("host-c doesn't answer.");
  expect(actions).toEqual([health, { label: 'Details', details: expect.anything() }]);
  expect(plainText(actions[1].details)).toContain('ECONNRESET');
});

test.each([
  ['Kubernetes API: connect ECONNREFUSED 10.0.0.1:6443.', "The Kubernetes API doesn't answer."],
  ['It failed: Kubernetes API: socket hang up', "It failed: the Kubernetes API doesn't answer"],
  ['master-1: connect EHOSTUNREACH [fd00::1]:2379', 'master-1: no answer'],
  [`Built /nix/store/${'a'.repeat(32)}-microvm-web`, 'Built microvm-web'],
])('%s in plain words', (text, expected) => {
  expect(inPlainWords(text)).toBe(expected);
});

test('progress that outgrows the screen keeps what went wrong, and the latest step', () => {
  const lines = ['⚠️ A warning', ...Array.from({ length: 40 }, (_, n) => `✅ Step ${n}`)];
  const { content, actions } = progressFor('abc', lines, 'worker-1');
  expectOneScreen({ content });
  expect(content).toMatch(/^\*\*worker-1\*\*\n-# 23 more steps\n⚠️ A warning\n[\s\S]*Step 39$/);
  expect(actions).toEqual([button('All steps', '/runs show id:abc')]);
});
