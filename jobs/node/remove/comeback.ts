import type { Program } from '../../../src/distros/distribution.ts';
import type { RemovalFacts } from './facts.ts';

// What would happen if the removed node started again, and how to keep it from that.

/** For the plan, the typed confirmation and the ending. */
export function comebackWarnings({ target, method, isEtcdNode, isFounder }: RemovalFacts): string[] {
  const { name } = target;
  if (method.kind === 'uninstall')
    return isFounder
      ? [
          `${name} is set up to join no other server. Installed the same way again, it would found a second cluster.`,
        ]
      : [];
  return [
    ...(isFounder
      ? [`${name} is set up to join no other server, so if it starts again it could found a second cluster.`]
      : []),
    ...(isEtcdNode
      ? [
          `It can't rejoin over its old etcd data. To bring it back, ${isFounder ? 'give it a server to join, and ' : ''}${method.kind === 'dead' ? 'clear that first' : 'use /node promote'}.`,
        ]
      : []),
  ];
}

export function howToKeepItOut({ target, method, isFounder }: RemovalFacts, program: Program): string[] {
  if (method.kind === 'microvm') {
    return [
      `The next boot or activation of ${method.host} starts it again. In the flake, remove microvm.vms.${method.guest} from ${method.host} or set its autostart to false, then switch ${method.host}.`,
    ];
  }
  if (method.kind === 'nixos')
    return [
      `Its next boot or switch starts ${program} again. In the flake, set services.${program}.enable to false, then switch ${target.name}.`,
    ];
  return method.kind === 'dead'
    ? [
        `Nothing was run on it. If it boots as it is, ${isFounder ? `${program} starts` : 'it tries to rejoin'}: uninstall ${program}, or take it out of the flake, first.`,
      ]
    : [];
}

/** Older NixOS packages have no script that ends them. */
export function containerWarnings({ target, method }: RemovalFacts, program: Program): string[] {
  return method.kind === 'nixos' && !method.install.killall
    ? [`${target.name} has no ${program}-killall.sh, so its DaemonSets' containers run on until it reboots.`]
    : [];
}
