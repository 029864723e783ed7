import type { Measurement } from '../measurement.ts';
import { acknowledgement } from './acknowledgement.ts';
import { autocomplete } from './autocomplete.ts';
import { budget } from './budget.ts';
import { buildLog } from './build-log.ts';
import { clusterSize } from './cluster-size.ts';
import { deploy } from './deploy.ts';
import { discordRequests } from './discord-requests.ts';
import { drain } from './drain.ts';
import { etcdStatus } from './etcd-status.ts';
import { idleMemory } from './idle-memory.ts';
import { manyRuns } from './many-runs.ts';
import { rollout } from './rollout.ts';
import { runsList } from './runs-list.ts';
import { snapshot } from './snapshot.ts';
import { update } from './update.ts';
import { vmList } from './vm-list.ts';

export const measurements: Measurement[] = [
  etcdStatus,
  drain,
  budget,
  deploy,
  rollout,
  update,
  vmList,
  acknowledgement,
  autocomplete,
  idleMemory,
  clusterSize,
  snapshot,
  buildLog,
  manyRuns,
  runsList,
  discordRequests,
];
