import { z } from 'zod';
import { alertmanager, webhook } from './alertmanager.ts';
import { hostFixes } from './host-fixes.ts';
import { lifecycleKeys } from './lifecycle.ts';
import { monitoring } from './monitoring.ts';
import {
  cron,
  discordId,
  duration,
  hostAndPort,
  localPath,
  localPathOrNone,
  localPaths,
  name,
  remotePath,
  type Surroundings,
  secret,
  size,
  textOrSecret,
  timeZone,
} from './values.ts';

export const grant = z.strictObject({
  users: z.array(discordId).default([]),
  roles: z.array(discordId).default([]),
  clusters: z.array(name).min(1).optional(),
  channels: z.array(discordId).min(1).optional(),
});

/** One grant, or a list of them. */
const grants = z.preprocess((given) => (Array.isArray(given) ? given : [given]), z.array(grant)).default([]);

const gateBasics = {
  name: z.string().min(1).max(60),
  guests: z.array(name).optional(),
  timeout: duration.optional(),
};

const gate = z
  .strictObject({
    ...gateBasics,
    workload: z
      .strictObject({
        kind: z.enum(['Deployment', 'StatefulSet', 'DaemonSet']).default('Deployment'),
        namespace: name,
        name,
      })
      .optional(),
    http: z
      .strictObject({
        url: z.url({ protocol: /^https?$/ }),
        status: z.int().min(100).max(599).default(200),
        contains: z.string().optional(),
      })
      .optional(),
    command: z.strictObject({ on: name, run: z.array(z.string()).min(1) }).optional(),
  })
  .refine(
    ({ workload, http, command }) => [workload, http, command].filter(Boolean).length === 1,
    'needs exactly one of workload, http and command',
  );

const timeouts = z
  .strictObject({
    build: duration.prefault('2h'),
    copy: duration.prefault('30m'),
    drain: duration.prefault('5m'),
    boot: duration.prefault('3m'),
    gate: duration.prefault('5m'),
    reboot: duration.prefault('30m'),
    revert: duration.prefault('15m'),
    replicas: duration.prefault('1h'),
    window: duration.prefault('30m'),
    machine: duration.prefault('30m'),
    settle: duration.prefault('30s'),
    migration: duration.prefault('30m'),
    backup: duration.prefault('6h'),
    reset: duration.prefault('15m'),
    hold: duration.prefault('30m'),
  })
  .prefault({});

const remotePaths = z
  .strictObject({
    microvms: remotePath.default('/var/lib/microvms'),
    gcRoots: remotePath.default('/nix/var/nix/gcroots'),
    nix: remotePath.default('/nix/var/nix/profiles/default/bin'),
    slipway: remotePath.default('/var/lib/slipway-changes'),
    rancher: remotePath.default('/var/lib/rancher'),
    etc: remotePath.default('/etc'),
    run: remotePath.default('/run'),
    sys: remotePath.default('/sys'),
    oem: remotePath.default('/oem'),
    scripts: z.array(remotePath).default(['/usr/local/bin', '/opt/bin', '/usr/bin', '/opt/rke2/bin']),
    currentSystem: remotePath.default('/run/current-system'),
    systemProfile: remotePath.default('/nix/var/nix/profiles/system'),
    bootId: remotePath.default('/proc/sys/kernel/random/boot_id'),
  })
  .prefault({});

/** Builds the schema around one file, since paths and secrets are resolved as they are checked. */
export function configSchema(around: Surroundings) {
  const path = localPath(around);

  const login = {
    user: name.optional(),
    port: z.int().min(1).max(65535).optional(),
    identityFile: path.optional(),
    knownHosts: path.optional(),
    sudo: z.array(z.string().regex(/^[\w./=-]+$/, 'must be a plain word')).optional(),
  };
  const address = z.string().regex(/^[\w:][\w.:-]*$/, 'must be a host name or an IP address');
  const machine = {
    attribute: z
      .string()
      .regex(/^([\w-]+|"[\w.-]+")(\.([\w-]+|"[\w.-]+"))*$/, 'must be an attribute path')
      .optional(),
    ...login,
    address: address.optional(),
    proxyJump: z
      .string()
      .regex(/^\w[\w.@:,[\]-]*$/, "must be a machine's name, [user@]host[:port], or none")
      .optional(),
    paths: remotePaths,
  };
  const node = {
    ...machine,
    etcdAddress: hostAndPort.default('127.0.0.1:2379'),
    apiAddress: hostAndPort.default('127.0.0.1:6443'),
  };

  const guest = z.strictObject({
    ...node,
    host: name,
    role: z.enum(['server', 'agent', 'none']),
    node: name.optional(),
    drain: z.boolean().optional(),
    buildOn: z.enum(['auto', 'host']).optional(),
  });

  const flake = z.strictObject({
    url: z
      .string()
      .regex(
        /^((github|gitlab|sourcehut):[^/?#]+\/[^/?#]+|git\+(https?|ssh|file):\/\/[^?#]+)(\?(?!(.*&)?(ref|rev)=)[^#]*)?$/,
        'must be a git flake with no branch or commit in it, such as github:owner/repo or git+file:///srv/flake',
      ),
    ref: z.string().min(1).default('main'),
    allowedRefs: z.array(z.string().min(1)).default([]),
    accessTokens: z.record(z.string(), secret(around)).default({}),
    buildOn: z.enum(['auto', 'host']).default('auto'),
    builders: z.record(z.string(), name).default({}),
  });

  const etcd = z.strictObject({
    direct: z
      .strictObject({
        endpoints: z.array(z.url({ protocol: /^https$/ })).min(1),
        ca: path,
        cert: path,
        key: path,
      })
      .optional(),
    serverName: z.string().default('localhost'),
    quota: size.prefault('2GiB'),
    snapshots: z
      .strictObject({
        keep: z.int().min(1).default(10),
        keepFor: z
          .union(
            [
              duration,
              z.literal(0),
              z
                .string()
                .regex(/^0\s*(ms|s|m|h|d)?$/)
                .transform(() => 0),
            ],
            'must be 0, or a duration with a unit, such as 12h, of 24d at most',
          )
          .prefault('24h'),
        keepDays: z.int().min(0).default(7),
        schedule: cron.optional(),
        overdueAfter: duration.prefault('30m'),
        s3: z
          .strictObject({
            endpoint: z.url({ protocol: /^https?$/ }),
            bucket: z.string().min(3),
            prefix: z.string().default(''),
            region: z.string().default('us-east-1'),
            accessKey: secret(around),
            secretKey: secret(around),
          })
          .optional(),
      })
      .prefault({}),
  });

  const cluster = z.strictObject({
    distribution: z.enum(['k3s', 'rke2', 'harvester']).default('k3s'),
    allowChanges: z.boolean().default(false),
    twoPerson: z.enum(['off', 'irreversible', 'all']).default('off'),
    timeZone: timeZone.default('UTC'),
    windows: z.array(z.strictObject({ opens: cron, lasts: duration })).default([]),
    alertmanager: alertmanager(around).optional(),
    kubeconfig: localPaths(around),
    context: z.string().optional(),
    etcd: etcd.prefault({}),
    flake: flake.optional(),
    drain: z.boolean().default(true),
    controlPlaneTaint: z
      .string()
      .regex(/^[\w./-]+(=[\w.-]*)?:(NoSchedule|PreferNoSchedule|NoExecute)$/, 'must be key[=value]:Effect')
      .optional(),
    guests: z.record(name, guest).default({}),
    nodes: z
      .record(name, z.strictObject({ ...node, ...lifecycleKeys(around), role: z.enum(['server', 'agent']) }))
      .default({}),
    gates: z.array(gate).default([]),
    hostFixes,
    watch: z
      .strictObject({
        enabled: z.boolean().default(true),
        every: duration.prefault('30s'),
        flakeEvery: duration.prefault('1h'),
        cordonedFor: duration.prefault('1h'),
        waitingFor: duration.prefault('20m'),
        diskPercent: z.int().min(1).max(100).default(85),
      })
      .prefault({}),
    timeouts,
  });

  return z.strictObject({
    stateDir: path.prefault('~/.local/state/slipway'),
    logLevel: z.enum(['debug', 'info', 'warn', 'error']).default('info'),
    programs: z
      .strictObject({
        path: z.array(path).default([]),
        env: z.record(z.string().regex(/^\w+$/), textOrSecret(around)).default({}),
      })
      .prefault({}),
    monitoring: monitoring(around),
    alerts: z
      .strictObject({
        ping: z.strictObject({ roles: grant.shape.roles, users: grant.shape.users }).optional(),
        remindEvery: duration.prefault('30m'),
        webhook: webhook(around).optional(),
      })
      .prefault({}),
    resumesAfterReboot: z.boolean().default(false),
    discord: z
      .strictObject({
        token: secret(around),
        guild: discordId,
        channel: discordId.optional(),
        api: z.url().optional(),
      })
      .optional(),
    redis: z
      .strictObject({
        url: secret(around)
          .pipe(z.url({ protocol: /^rediss?$/ }))
          .optional(),
      })
      .prefault({}),
    access: z.strictObject({ viewer: grants, operator: grants, admin: grants }).prefault({}),
    runs: z
      .strictObject({
        confirmWithin: duration.prefault('15m'),
        retryFor: duration.prefault('2m'),
        changeTimeout: duration.prefault('15m'),
        keepFor: duration.prefault('21d'),
      })
      .prefault({}),
    limits: z
      .strictObject({ commandsPerMinute: z.int().min(1).default(30), openRuns: z.int().min(1).default(20) })
      .prefault({}),
    ssh: z
      .strictObject({
        ...login,
        configFile: localPathOrNone(around).optional(),
        passphrase: secret(around).optional(),
      })
      .prefault({}),
    hosts: z
      .record(
        name,
        z.strictObject({
          ...machine,
          ...lifecycleKeys(around),
          microvmOwner: z
            .string()
            .regex(/^\w[\w-]*:\w[\w-]*$/, 'must be user:group')
            .default('microvm:kvm'),
        }),
      )
      .default({}),
    clusters: z
      .record(name, cluster)
      .refine((all) => Object.keys(all).length > 0, 'needs at least one cluster'),
  });
}

export type Config = z.output<ReturnType<typeof configSchema>>;
export type ClusterConfig = Config['clusters'][string];
export type GuestConfig = ClusterConfig['guests'][string];
export type HostConfig = Config['hosts'][string];
export type FlakeConfig = NonNullable<ClusterConfig['flake']>;
export type GateConfig = ClusterConfig['gates'][number];
export type S3Config = NonNullable<ClusterConfig['etcd']['snapshots']['s3']>;
export type AlertmanagerConfig = NonNullable<ClusterConfig['alertmanager']>;
