import { sweep } from '../support/crash-sweep.ts';
import { UPKEEP } from '../support/scenarios.ts';

sweep(UPKEEP);
