import { join } from 'node:path';
import { chromium } from 'playwright-core';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { ensureChromium } from '../../../lab/tools/index.ts';
import { profileNamed } from '../../../lab/topology.ts';
import { useLab } from '../../support/lab.ts';

// The demo as its visitor has it: the chat page, on a phone.
const lab = useLab(profileNamed('k3s'));
const errors = [];
let browser;
let page;

beforeAll(async () => {
  browser = await chromium.launch({ executablePath: await ensureChromium() });
  page = await browser.newPage({ viewport: { width: 390, height: 780 }, deviceScaleFactor: 2 });
  page.setDefaultTimeout(90_000);
  page.on('pageerror', (error) => errors.push(error));
  await page.goto(lab.lab.url);
});
afterEach(async () => {
  expect(errors).toEqual([]);
  await page.goto(lab.lab.url);
});
afterAll(() => browser?.close());

const button = (name) => page.getByRole('button', { name }).last();
const tap = (name) => button(name).click();
const sees = (text) => page.locator('main').getByText(text).last().waitFor();
const actAs = (user) => page.getByLabel('Acting as').selectOption(user);

async function send(command) {
  await page.getByLabel('Command').fill(command);
  await tap('Send');
}

async function look(name) {
  const width = 'Math.max(document.documentElement.scrollWidth, document.querySelector("main").scrollWidth)';
  expect(await page.evaluate(width)).toBe(390);
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`) });
}

async function openPlan(label) {
  await sees('Waiting for confirmation');
  await tap('Open thread');
  await button(label).waitFor();
}

test('a dead host is powered on from its alert', async () => {
  await tap(/^Lab$/);
  await look('lab');
  await tap('Cut power');
  await sees('shop/web: 4 of 6 Ready');
  await look('alert');
  await send('/status');
  await page.getByText('host-c is down').nth(1).waitFor();
  await look('status');
  await tap(/^Health$/);
  await sees('lab has 1 problem');
  await look('health');
  await page.getByRole('button', { name: 'Power on host-c' }).first().click();
  await openPlan('Confirm power on');
  await look('power-on-plan');
  await tap('Confirm power on');
  await sees('host-c is on, with');
  await look('power-on-done');
  await page.goBack();
  await sees(/🟢 host-c is back/);
  await look('recovery');
  expect(await lab.node('worker-3')).toMatchObject({
    ready: true,
    bootId: lab.fleet.machine('worker-3').bootId,
  });
});

test('a crashing app is looked at and restarted from its alert', async () => {
  await tap(/^Lab$/);
  await tap('Crash its pods');
  await sees('shop/web has no Ready replica');
  await look('crash');
  await tap('Logs of shop/web');
  await sees('/cache/index is corrupt');
  await look('logs');
  await tap('Status of shop/web');
  await button('Restart shop/web').waitFor();
  await look('workload-status');
  await tap('Restart shop/web');
  await openPlan('Confirm restart');
  await tap('Confirm restart');
  await sees('shop/web has restarted');
  await look('restarted');
  expect((await lab.get('deployment/web', '--namespace=shop')).status.readyReplicas).toBe(6);
});

test('a good release is deployed, by those who may', async () => {
  const old = lab.link('worker-2', 'booted');
  await tap(/^Lab$/);
  await page.getByLabel('Guest').selectOption('worker-2');
  await tap('Good');
  await page.getByText('Committed a good worker-2').waitFor();
  await actAs('operator');
  await page.getByLabel('Command').fill('/dep');
  await tap(/^\/deploy Build/);
  await button('worker-2 on host-b').waitFor();
  await look('autocomplete');
  await tap('worker-2 on host-b');
  await button('Send').dblclick();

  await openPlan('Confirm deploy');
  await look('plan');
  await actAs('stranger');
  await tap('Confirm deploy');
  await sees('You have no access');
  await actAs('operator');
  await tap('Confirm deploy');
  await sees('worker-2 now runs');
  await look('done');
  expect(lab.link('worker-2', 'booted')).not.toBe(old);
  expect(
    (await lab.audit()).filter(({ type, text }) => type === 'request' && text.includes('/deploy')),
  ).toHaveLength(1);
});

test('a broken release is rolled back, and its card says why', async () => {
  await tap(/^Lab$/);
  await tap('Broken');
  await page.getByText('Committed a broken worker-1').waitFor();
  await tap('Send');
  await openPlan('Confirm deploy');
  await tap('Confirm deploy');
  await page.goBack();
  await sees(/⏳ .*Ready.* · \d+s/);
  await look('card');
  await tap('Open thread');
  await sees('worker-1 is back on its old release');
  await look('rollback');
  await tap('Details');
  await sees('Put back');
  await look('details');
  await page.goBack();
  await sees('failed a gate');
  await look('card-ended');
  for (const [command, text] of [
    ['/guest list', 'worker-3: '],
    ['/node list', 'Nodes · lab'],
    ['/runs list', 'Runs'],
  ]) {
    await send(command);
    await sees(text);
    await look(command.slice(1).replace(' ', '-'));
  }
});

test.each([
  ['/etcd', /^\/etcd status/],
  ['/help command:etcd st', /etcd status/],
  ['/rollout guests:worker-1,', /worker-2/],
])('%s has suggestions that work', async (typed, suggestion) => {
  await page.getByLabel('Command').fill(typed);
  await page.locator('#suggestions.list').getByRole('button', { name: suggestion }).first().click();
  const text = await page.getByLabel('Command').inputValue();
  const { content } = await lab.ask(text.startsWith('/rollout') ? `${text} dry-run:true` : text);
  expect(content).toMatch(/^Started run|etcd/);
});

test("a reload keeps the user, and people's text stays text", async () => {
  await actAs('admin2');
  await page.reload();
  await send('/deploy "<img src=x onerror=alert(1)>"');
  await sees('Unknown guest "<img src=x onerror=alert(1)>"');
  expect(await page.locator('main img').count()).toBe(0);
  expect(await page.getByLabel('Acting as').inputValue()).toBe('admin2');
});

test('the page says that the lab has stopped only while it has', async () => {
  // The page's first request would otherwise be the one that fails.
  await page.locator('#messages > *').first().waitFor();
  await page.route('**/lab/messages', (route) => route.abort());
  await page.getByText('The lab has stopped').waitFor();
  await page.unrouteAll();
  await expect.poll(() => page.getByText('The lab has stopped').isVisible()).toBe(false);
});
