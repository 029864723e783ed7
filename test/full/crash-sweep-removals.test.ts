import { sweep } from '../support/crash-sweep.ts';
import { REMOVALS } from '../support/scenarios.ts';

sweep(REMOVALS);
