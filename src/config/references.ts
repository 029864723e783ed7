import { nearest } from '../common/names.ts';
import type { Config } from './schema.ts';

export interface Problem {
  path: PropertyKey[];
  message: string;
}

/** Finds the mistakes that no single key shows: names that point nowhere, or are used twice. */
export function referenceProblems(config: Config): Problem[] {
  const problems: Problem[] = [];
  const hosts = Object.keys(config.hosts);
  const machines = [...hosts];
  const mustBeIn = (names: string[], noun: string, value: string, path: PropertyKey[]): void => {
    if (names.includes(value)) return;
    const hint = names.length > 0 ? `; nearest: ${nearest(value, names).join(', ')}` : '';
    problems.push({ path, message: `"${value}" is not a configured ${noun}${hint}` });
  };

  if (config.alerts.webhook && config.discord && !config.discord.channel)
    problems.push({ path: ['alerts', 'webhook'], message: 'needs discord.channel, to post in' });

  const members = new Set<string>();
  for (const [clusterName, cluster] of Object.entries(config.clusters)) {
    for (const kind of ['guests', 'nodes'] as const) {
      for (const machine of Object.keys(cluster[kind])) {
        // A physical host may also be a Node; a guest is never anything else.
        if (members.has(machine) || (kind === 'guests' && hosts.includes(machine))) {
          problems.push({
            path: ['clusters', clusterName, kind, machine],
            message: 'this name is used twice',
          });
        }
        members.add(machine);
      }
    }
  }
  machines.push(...members);

  for (const [host, { powerOn }] of Object.entries(config.hosts)) {
    if (powerOn?.on) mustBeIn(machines, 'machine', powerOn.on, ['hosts', host, 'powerOn', 'on']);
  }

  for (const [role, grants] of Object.entries(config.access)) {
    grants.forEach(({ clusters = [] }, index) => {
      for (const cluster of clusters)
        mustBeIn(Object.keys(config.clusters), 'cluster', cluster, ['access', role, index, 'clusters']);
    });
  }

  for (const [clusterName, cluster] of Object.entries(config.clusters)) {
    const at = (...rest: PropertyKey[]): PropertyKey[] => ['clusters', clusterName, ...rest];
    const guests = Object.keys(cluster.guests);
    for (const [guest, { host }] of Object.entries(cluster.guests)) {
      mustBeIn(hosts, 'host', host, at('guests', guest, 'host'));
    }
    for (const [node, { powerOn }] of Object.entries(cluster.nodes)) {
      if (powerOn?.on) mustBeIn(machines, 'machine', powerOn.on, at('nodes', node, 'powerOn', 'on'));
    }
    for (const [system, builder] of Object.entries(cluster.flake?.builders ?? {})) {
      mustBeIn(hosts, 'host', builder, at('flake', 'builders', system));
    }
    cluster.gates.forEach((gate, index) => {
      if (gate.command) mustBeIn(machines, 'machine', gate.command.on, at('gates', index, 'command', 'on'));
      for (const guest of gate.guests ?? []) mustBeIn(guests, 'guest', guest, at('gates', index, 'guests'));
      if (cluster.gates.findIndex((other) => other.name === gate.name) < index) {
        problems.push({ path: at('gates', index, 'name'), message: 'another gate has this name' });
      }
    });
  }
  return problems;
}
