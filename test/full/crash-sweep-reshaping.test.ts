import { sweep } from '../support/crash-sweep.ts';
import { RESHAPING } from '../support/scenarios.ts';

sweep(RESHAPING);
