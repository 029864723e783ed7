import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { Failure } from '../../src/common/errors.ts';
import { outputOf, type ProgramResult, runProgram } from '../../src/common/program.ts';
import { MINUTE, pause, SECOND } from '../../src/common/time.ts';
import { type Script, sh } from '../../src/ssh/shell.ts';
import type { Site } from '../site.ts';
import { until } from '../wait.ts';
import { ADDRESSES } from './network.ts';
import { fromTree, type Image } from './tree.ts';

const PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin';

/** A machine that boots Debian's systemd under systemd-nspawn. Its files outlast a reboot. */
export class Container {
  readonly #cgroup: string;

  constructor(
    private readonly site: Site,
    private readonly image: Image,
    readonly name: string,
  ) {
    this.#cgroup = `/sys/fs/cgroup/${name}`;
  }

  /** Where one of its files is, as seen from outside. */
  path(inside = '/'): string {
    return this.site.path('machines', this.name, 'root', inside);
  }

  async write(inside: string, content: string, mode = 0o644): Promise<void> {
    await mkdir(dirname(this.path(inside)), { recursive: true });
    await writeFile(this.path(inside), content, { mode });
  }

  async create(): Promise<void> {
    const [upper, work] = [this.path('../upper'), this.path('../work')];
    for (const folder of [this.path(), upper, work]) await mkdir(folder, { recursive: true });
    const layers = `lowerdir=${this.image.tree},upperdir=${upper},workdir=${work}`;
    await this.site.run(['mount', '-t', 'overlay', '-o', layers, 'overlay', this.path()]);
    const hosts = Object.entries({ localhost: '127.0.0.1', ...ADDRESSES });
    await this.write('/etc/hosts', hosts.map(([name, address]) => `${address} ${name}\n`).join(''));
    await this.write('/etc/hostname', `${this.name}\n`);
    await this.write('/etc/machine-id', `${randomBytes(16).toString('hex')}\n`);
  }

  async boot(): Promise<void> {
    await mkdir(this.#cgroup, { recursive: true });
    void this.#keepPowered();
    await this.untilBooted();
  }

  async untilBooted(): Promise<void> {
    await until(
      `${this.name} to boot`,
      async () =>
        /^(running|degraded)/.test((await this.attempt(sh`systemctl is-system-running --wait`)).stdout),
      { timeoutMs: 3 * MINUTE, signal: this.site.stopping.signal },
    );
  }

  /** Ending systemd-nspawn alone would leave the machine's processes, and its guests, running. */
  async cutPower(): Promise<void> {
    if (!existsSync(this.#cgroup)) return;
    await writeFile(join(this.#cgroup, 'cgroup.kill'), '1');
    await until(`${this.name} to be off`, async () =>
      (await readFile(join(this.#cgroup, 'cgroup.events'), 'utf8')).includes('populated 0'),
    );
  }

  /** Runs a script as root, as if at the machine's console. */
  async attempt(script: Script): Promise<ProgramResult> {
    const [init] = (await readFile(join(this.#cgroup, 'payload/init.scope/cgroup.procs'), 'utf8')).split(
      '\n',
    );
    if (!init) throw new Failure(`${this.name} is not running`);
    const enter = ['nsenter', `--target=${init}`, '--mount', '--pid', '--uts', '--ipc', '--cgroup'];
    const shell = ['/usr/bin/env', '-i', `PATH=${PATH}`, 'HOME=/root', 'sh', '-ec', script.text];
    return await runProgram([...enter, ...shell], { timeoutMs: 12 * MINUTE });
  }

  async run(script: Script): Promise<string> {
    return outputOf(await this.attempt(script), `On ${this.name}, ${script.text.trim()}`).trimEnd();
  }

  /**
   * Lacking CAP_SYS_BOOT, the container's systemd ends a reboot by exiting. Starting it again is the firmware's part.
   */
  async #keepPowered(): Promise<void> {
    const { site, image, name } = this;
    const nspawn = [
      ...fromTree(image.tree, 'usr/bin/systemd-nspawn'),
      ...['--boot', `--directory=${this.path()}`, `--machine=${name}`, '--console=read-only'],
      ...['--register=no', '--keep-unit', '--settings=no', '--link-journal=no'],
      ...['--resolv-conf=off', '--timezone=off', '--drop-capability=CAP_SYS_BOOT'],
      ...['--capability=CAP_NET_ADMIN', `--bind-ro=${image.disk}:/var/lib/guest.img`],
    ];
    const inCgroup = sh`
      find ${this.#cgroup} -mindepth 1 -depth -type d -exec rmdir {} +
      echo 0 > ${this.#cgroup}/cgroup.procs && exec ${nspawn}`;
    while (!site.stopping.signal.aborted) {
      const started = site.processes.start(`${name}-console`, ['sh', '-c', inCgroup.text], {
        env: { PATH, SYSTEMD_NSPAWN_LOCK: '0' },
      });
      await started.exited;
      await pause(2 * SECOND, site.stopping.signal);
    }
  }
}
