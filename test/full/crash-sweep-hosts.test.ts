import { sweep } from '../support/crash-sweep.ts';
import { HOSTS } from '../support/scenarios.ts';

sweep(HOSTS);
