import { clusterHealth } from './cluster/health.ts';
import { clusterReboot } from './cluster/reboot.ts';
import { clusterShutdown } from './cluster/shutdown/index.ts';
import { clusterStart } from './cluster/start/index.ts';
import { deploy } from './deploy.ts';
import { etcdDefrag } from './etcd/defrag/index.ts';
import { etcdMoveLeader } from './etcd/move-leader.ts';
import { etcdPromote } from './etcd/promote.ts';
import { etcdRemoveMember } from './etcd/remove-member.ts';
import { etcdSnapshot, etcdSnapshots } from './etcd/snapshot.ts';
import { etcdStatus } from './etcd/status.ts';
import { freeze, unfreeze } from './freeze.ts';
import { guestBuild } from './guest/build.ts';
import { guestList } from './guest/list.ts';
import { guestLogs } from './guest/logs.ts';
import { guestRestart } from './guest/restart.ts';
import { guestStop } from './guest/stop.ts';
import { help } from './help.ts';
import { hostInstall } from './host/install/index.ts';
import { hostReboot, nodeReboot } from './host/reboot.ts';
import { hostSwitch } from './host/switch.ts';
import { nodeCordon, nodeUncordon } from './node/cordon.ts';
import { nodeDrain } from './node/drain.ts';
import { nodeList } from './node/list.ts';
import { harvesterPromotion } from './node/promote/harvester.ts';
import { nodePromote } from './node/promote/index.ts';
import { nodeRemove } from './node/remove/index.ts';
import { rollout } from './rollout.ts';
import { runsCancel, runsHold, runsList, runsResume, runsShow } from './runs/index.ts';
import { workloadPause } from './workload/pause.ts';
import { workloadResume } from './workload/resume.ts';
import type { Runbook } from './world.ts';

export const runbooks: Runbook[] = [
  deploy,
  etcdStatus,
  etcdMoveLeader,
  etcdSnapshot,
  etcdSnapshots,
  etcdRemoveMember,
  etcdPromote,
  etcdDefrag,
  nodeList,
  nodeCordon,
  nodeUncordon,
  nodeDrain,
  nodeRemove,
  clusterHealth,
  rollout,
  guestList,
  guestBuild,
  guestLogs,
  guestRestart,
  guestStop,
  hostSwitch,
  hostReboot,
  nodeReboot,
  clusterReboot,
  clusterShutdown,
  clusterStart,
  nodePromote,
  harvesterPromotion,
  hostInstall,
  workloadPause,
  workloadResume,
  freeze,
  unfreeze,
  runsHold,
  runsList,
  runsShow,
  runsCancel,
  runsResume,
  help,
];
