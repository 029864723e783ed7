import { sweep } from '../support/crash-sweep.ts';
import { GUESTS } from '../support/scenarios.ts';

sweep(GUESTS);
