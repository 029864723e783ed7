import { deploy } from './deploy.ts';
import { etcdStatus } from './etcd-status.ts';
import { runsCancel, runsList, runsResume, runsShow } from './runs.ts';
import type { Runbook } from './world.ts';

export const runbooks: Runbook[] = [deploy, etcdStatus, runsList, runsShow, runsCancel, runsResume];
