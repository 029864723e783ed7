import { test } from 'vitest';
import { expectRulesToAgreeWithModel } from '../support/quorum-model.ts';

test.each([1, 2, 3, 4, 5])(
  'the rules agree with the model for every state of %i members',
  expectRulesToAgreeWithModel,
);
