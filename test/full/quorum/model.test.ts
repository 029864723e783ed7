import { test } from 'vitest';
import { expectRulesToAgreeWithModel } from '../../support/quorum-model.ts';

test.each([6, 7])(
  'the rules agree with the model for every state of %i members',
  expectRulesToAgreeWithModel,
);
