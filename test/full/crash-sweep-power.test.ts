import { sweep } from '../support/crash-sweep.ts';
import { POWER } from '../support/scenarios.ts';

sweep(POWER);
