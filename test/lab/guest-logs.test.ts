import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { etcdOnly, server } from '../support/topologies.ts';

const lab = useLab(etcdOnly(server(1), { name: 'dns', role: 'none', host: 'host-a' }));

const log = (line) => lab.fleet.machine('host-a').log('microvm@dns', line);

async function shownToViewer() {
  const { content, attachments } = await lab.ask('/guest logs dns', 'viewer');
  return `${content}\n${await (await fetch(attachments[0].url)).text()}`;
}

test("a viewer sees none of the cluster's tokens, whatever stands around them", async () => {
  const folder = join(lab.fleet.machine('master-1').paths.rancher, 'k3s/server');
  const secret = readFileSync(join(folder, 'token'), 'utf8').trim().split(':').at(-1);
  // It is a link to the server's token.
  rmSync(join(folder, 'agent-token'));
  writeFileSync(join(folder, 'agent-token'), `K10${'a'.repeat(64)}::node:correct:horse-battery\n`);
  log(`joining with ${secret} or correct:horse-battery today`);
  log(`${'a long line '.repeat(24)}${secret}`);

  const shown = await shownToViewer();
  expect(shown).toContain('joining with [redacted] or [redacted] today');
  for (const text of [shown, JSON.stringify(await lab.audit())]) {
    expect(text).not.toContain(secret.slice(0, 8));
    expect(text).not.toContain('horse');
  }
});

test('a server that hangs does not hold up the log, and tokens are still hidden by their context', async () => {
  const login = lab.fleet.machine('master-1').path('etc/login');
  writeFileSync(login, '#!/bin/sh\nexec sleep 20\n');
  log('k3s agent --token hunter --server https://lab:6443');
  const started = Date.now();
  expect(await shownToViewer()).toContain('--token [redacted] --server');
  expect(Date.now() - started).toBeLessThan(15_000);
});
