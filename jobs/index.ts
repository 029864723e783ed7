import { clusterHealth } from './cluster-health.ts';
import { deploy } from './deploy.ts';
import { etcdDefrag } from './etcd-defrag.ts';
import { etcdMoveLeader } from './etcd-move-leader.ts';
import { etcdPromote } from './etcd-promote.ts';
import { etcdRemoveMember } from './etcd-remove-member.ts';
import { etcdSnapshot, etcdSnapshots } from './etcd-snapshot.ts';
import { etcdStatus } from './etcd-status.ts';
import { freeze, unfreeze } from './freeze.ts';
import { nodeCordon, nodeUncordon } from './node-cordon.ts';
import { nodeDrain } from './node-drain.ts';
import { nodeList } from './node-list.ts';
import { nodeRemove } from './node-remove.ts';
import { runsCancel, runsList, runsResume, runsShow } from './runs.ts';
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
  freeze,
  unfreeze,
  runsList,
  runsShow,
  runsCancel,
  runsResume,
];
