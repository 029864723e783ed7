import { sweep } from '../support/crash-sweep.ts';
import { DEPLOYS } from '../support/scenarios.ts';

sweep(DEPLOYS);
