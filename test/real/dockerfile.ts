import { readFileSync } from 'node:fs';
import { expect } from 'vitest';
import { Script, sh } from '../../src/ssh/shell.ts';

// The rig has no network, so apt only checks that the tree has the packages already.
const APT = sh`
  mkdir /tmp/bin
  printf '%s\n' '#!/bin/sh -e' 'for word; do case $word in update | install | -*) ;; *) dpkg -s "$word" > /dev/null;; esac; done' > /tmp/bin/apt-get
  chmod +x /tmp/bin/apt-get`;

/** Leaves a machine as the base image is: with Node and the user `node`, and with no Redis, Nix daemon or store. */
const BASE = sh`
  systemctl mask --now nix-daemon.socket nix-daemon.service
  rm -r /nix /etc/nix /usr/bin/redis-server
  useradd --uid 1000 --create-home node`;

/**
 * Carries out the Dockerfile's last stage on a machine, with this checkout as the build stage.
 * Returns a function that runs the image's entry point, as `docker run` would.
 */
export async function playDockerfile(machine, site) {
  await machine.run(sh`${BASE}; ${APT}`);
  const text = readFileSync('Dockerfile', 'utf8').replaceAll('\\\n', '');
  const image = { WORKDIR: '/', ENV: [] };
  for (const [, instruction, rest] of text.slice(text.lastIndexOf('\nFROM ')).matchAll(/^([A-Z]+) (.*)/gm)) {
    if (instruction === 'RUN')
      await machine.run(sh`cd ${image.WORKDIR}; PATH=/tmp/bin:$PATH; ${new Script(rest)}`);
    else if (instruction === 'COPY') {
      const paths = rest.replace('--from=build ', '').replaceAll('/app/', '').split(' ');
      await machine.run(sh`mkdir -p ${image.WORKDIR}`);
      const target = machine.path(`${image.WORKDIR}/${paths.pop()}`);
      await site.run(['cp', '-RH', '--no-preserve=mode', ...paths, target]);
    } else if (instruction === 'ENV') image.ENV.push(rest);
    else {
      expect(['FROM', 'WORKDIR', 'USER', 'ENTRYPOINT', 'CMD']).toContain(instruction);
      image[instruction] = rest;
    }
  }
  const entry = ['env', ...image.ENV, ...JSON.parse(image.ENTRYPOINT)];
  return (...args) =>
    machine.attempt(sh`cd ${image.WORKDIR}; runuser --user ${image.USER} -- ${entry} ${args}`);
}
