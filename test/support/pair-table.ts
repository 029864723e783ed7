// Each changing runbook, from each state that another one can leave a guest in.

export const [WORKER, SERVER] = ['worker-4', 'master-2'];
export const STATES = ['stopped', 'removed', 'cordoned', 'rolled-back'];

const row = (runbooks, commands, outcomes, rest = {}) => ({
  runbooks: runbooks.split(' '),
  commands: commands.split('; '),
  outcomes: outcomes.split(', '),
  guest: WORKER,
  ...rest,
});
const UNCHANGED = 'succeeded stopped, succeeded gone, succeeded cordoned, succeeded serving';
const onServer = { guest: SERVER };

/**
 * A row has an outcome for each of STATES: how the last run ends, and how the guest stands then. `release` is
 * committed first: a good one, or after a rollback, another broken one.
 */
export const PAIRS = [
  row('guest-build', `/guest build ${WORKER}`, UNCHANGED),
  row(
    'deploy',
    `/deploy ${WORKER}`,
    'succeeded serving, refused gone, succeeded cordoned, rolled-back serving',
    { release: {} },
  ),
  row(
    'guest-restart',
    `/guest rollback ${WORKER}`,
    'succeeded serving, refused gone, succeeded cordoned, refused serving',
  ),
  row('rollout', '/rollout', 'succeeded stopped, succeeded gone, succeeded cordoned, rolled-back serving'),
  row(
    'cluster-update',
    '/cluster update',
    'succeeded serving, refused gone, succeeded cordoned, rolled-back serving',
  ),
  row(
    'guest-restart',
    `/guest restart ${WORKER}`,
    'succeeded serving, refused gone, succeeded cordoned, succeeded serving',
  ),
  row(
    'guest-stop guest-restart',
    `/guest stop ${WORKER}; /guest start ${WORKER}`,
    'succeeded serving, refused gone, succeeded cordoned, succeeded serving',
  ),
  row(
    'host-reboot',
    '/host reboot host-d',
    'succeeded serving, refused gone, succeeded cordoned, succeeded serving',
  ),
  row(
    'host-switch',
    '/host switch host-d ref:main',
    'succeeded serving, refused gone, succeeded cordoned, rolled-back serving',
    { release: {} },
  ),
  row(
    'host-install',
    '/host install host-d dry-run:true',
    'refused stopped, succeeded gone, refused cordoned, refused serving',
  ),
  row(
    'node-cordon',
    `/node cordon ${WORKER}`,
    'succeeded stopped, refused gone, succeeded cordoned, succeeded cordoned',
  ),
  row(
    'node-drain',
    `/node drain ${WORKER}`,
    'succeeded stopped, refused gone, succeeded cordoned, succeeded cordoned',
  ),
  row(
    'node-uncordon',
    `/node uncordon ${WORKER}`,
    'succeeded off, refused gone, succeeded serving, succeeded serving',
  ),
  row(
    'node-reboot',
    `/node reboot ${WORKER}`,
    'succeeded serving, refused gone, succeeded cordoned, succeeded serving',
  ),
  row('cluster-reboot', '/cluster reboot role:worker', UNCHANGED),
  row('workload-pause workload-resume', '/workload pause shop; /workload resume shop', UNCHANGED),
  row(
    'workload-scale workload-restart workload-rollback',
    '/workload scale shop web 5; /workload restart shop web; /workload rollback shop web; /workload scale shop web 6',
    UNCHANGED,
  ),
  row('host-start', '/host start host-d', UNCHANGED),
  row('cluster-shutdown cluster-start', '/cluster shutdown; /cluster start', UNCHANGED, { typed: 'lab' }),
  row(
    'node-promote',
    `/node promote ${WORKER} dry-run:true`,
    'refused stopped, succeeded gone, succeeded cordoned, succeeded serving',
    { release: { role: 'server' } },
  ),
  row(
    'node-remove',
    `/node remove ${WORKER}`,
    'succeeded gone, refused gone, succeeded gone, succeeded gone',
    { needsSilentKubelet: true },
  ),
  row('etcd-snapshot', '/etcd snapshot', UNCHANGED, onServer),
  row(
    'etcd-defrag',
    '/etcd defrag',
    'refused stopped, succeeded gone, succeeded cordoned, succeeded serving',
    { ...onServer, typed: 'lab' },
  ),
  row(
    'etcd-move-leader',
    `/etcd move-leader ${SERVER}`,
    'refused stopped, refused gone, succeeded cordoned, succeeded serving',
    onServer,
  ),
  row(
    'etcd-promote',
    `/etcd promote ${SERVER}`,
    'succeeded stopped, refused gone, succeeded cordoned, succeeded serving',
    onServer,
  ),
  row(
    'etcd-remove-member',
    `/etcd remove-member ${SERVER}`,
    'succeeded stopped, refused gone, refused cordoned, refused serving',
    onServer,
  ),
];

/** They look at no guest. */
export const WITHOUT_PAIRS =
  'freeze unfreeze vm-start vm-stop vm-restart vm-migrate vm-reserve-memory vm-overhead-ratio vm-set-cpu-model vm-failover backup-create backup-restore backup-delete cluster-mitigate cluster-support-bundle host-fix etcd-recover etcd-restore etcd-rejoin cluster-renew-certs'.split(
    ' ',
  );
