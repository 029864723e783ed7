import { randomUUID } from 'node:crypto';
import {
  existsSync,
  mkdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { basename, join } from 'node:path';
import { pause, SECOND } from '../../src/common/time.ts';
import type { GuestSystem } from '../flake.ts';
import type { Installation } from './installation.ts';
import type { LabMachine } from './machine.ts';
import type { Unit } from './systemd.ts';

const IMAGES = ['etc.img', 'var.img', 'home.img'];
const START_LIMIT = { starts: 5, withinMs: 10 * SECOND };
const BOOT_MS = SECOND / 2;
const RESTART_DELAY_MS = SECOND;
/** The units that are part of this one stop a moment after it, which a quick `start` cancels. */
const UNSET_BOOTED_MS = SECOND / 2;

function target(link: string): string | undefined {
  try {
    return readlinkSync(link);
  } catch {
    return undefined;
  }
}

export function relink(link: string, to: string): void {
  rmSync(link, { force: true });
  symlinkSync(to, link);
}

/** `microvm@<guest>.service` as microvm.nix defines it, with the habits that were measured on real systemd. */
export class MicrovmUnit implements Unit {
  readonly folder: string;
  /** How long the guest takes to shut down. Tests raise it to act in the middle of a restart. */
  shutdownMs = 0;
  /** How often it has been started, by anyone. */
  boots = 0;
  #state = 'inactive/dead';
  #invocation = '';
  #jobs = 0;
  #queue: Promise<unknown> = Promise.resolve();
  #starts: number[] = [];
  #life = new AbortController();
  #isCutOff = false;
  /** Starts the running guest's k3s or RKE2. */
  #startService?: () => void;

  readonly verbs = {
    start: (): Promise<void> => this.#job(() => this.#start()),
    stop: (): Promise<void> => this.#job(() => this.#stop()),
    restart: (): Promise<void> =>
      this.#job(async () => {
        await this.#stop();
        this.#unsetBooted();
        await this.#start();
      }),
    'reset-failed': (): void => {
      this.#starts = [];
    },
  };

  constructor(
    private readonly host: LabMachine,
    private readonly guest: LabMachine,
    private readonly installation: Installation | undefined,
    labStopping: AbortSignal,
  ) {
    labStopping.addEventListener('abort', () => this.#life.abort());
    this.folder = join(host.paths.microvms, guest.name);
  }

  properties(): Record<string, string> {
    const [ActiveState = '', SubState = ''] = this.#state.split('/');
    return { ActiveState, SubState, InvocationID: this.#invocation, Job: this.#jobs > 0 ? '4711' : '' };
  }

  /** What `install-microvm-<guest>` does when the host boots or is activated. */
  install(runner: string): void {
    mkdirSync(this.folder, { recursive: true });
    relink(join(this.folder, 'current'), runner);
    const script = this.host.path(`etc/install-microvm-${this.guest.name}-start`);
    writeFileSync(
      script,
      `#!/bin/sh\nset -e\nmkdir -p ${this.folder}\ncd ${this.folder}\n\nln -sTf ${runner} current\nchown -h microvm:kvm . current\n`,
    );
    this.host.systemd.units.set(`install-microvm-${this.guest.name}.service`, {
      properties: () => ({}),
      text: `[Unit]\nPartOf=microvm@${this.guest.name}.service\n\n[Service]\nExecStart=${script} \nType=oneshot\n`,
      verbs: { start: () => this.install(runner) },
    });
  }

  /** A stop that is waited out, as an activation's is, so `booted` is gone before the next start. */
  stopWithItsParts(): Promise<void> {
    return this.#job(async () => {
      await this.#stop();
      this.#unsetBooted();
    });
  }

  /** The guest runs on, and its kubelet goes silent without a last word. */
  setCutOff(isCutOff: boolean): void {
    if (isCutOff === this.#isCutOff) return;
    this.#isCutOff = isCutOff;
    if (isCutOff) this.installation?.service.stopKubelet();
    else if (this.guest.isOn) this.#startService?.();
  }

  /** A job goes on whether or not its client is still there. */
  #job(work: () => Promise<void>): Promise<void> {
    this.#jobs += 1;
    const job = this.#queue.then(work).finally(() => {
      this.#jobs -= 1;
    });
    this.#queue = job.catch(() => undefined);
    return job;
  }

  async #stop(): Promise<void> {
    this.#life.abort();
    this.#life = new AbortController();
    if (this.#state === 'inactive/dead') return;
    this.#state = 'deactivating/stop';
    await this.installation?.service.stop();
    this.guest.powerOff();
    await pause(this.shutdownMs);
    this.#state = 'inactive/dead';
    this.#invocation = '';
    this.#log(`Stopped MicroVM '${this.guest.name}'.`);
    const { signal } = this.#life;
    void pause(UNSET_BOOTED_MS, signal).then(() => signal.aborted || this.#unsetBooted());
  }

  async #start(): Promise<void> {
    if (this.#state === 'active/running') return;
    this.#life.abort();
    this.#life = new AbortController();
    this.#starts = [...this.#starts.filter((at) => at > Date.now() - START_LIMIT.withinMs), Date.now()];
    if (this.#starts.length > START_LIMIT.starts)
      throw new Error(
        `Job for microvm@${this.guest.name}.service failed: start request repeated too quickly.`,
      );

    const runner = target(join(this.folder, 'current'));
    if (runner && !target(join(this.folder, 'booted'))) symlinkSync(runner, join(this.folder, 'booted'));
    const system = runner && this.#readSystem(runner);
    if (!system) {
      // A failed condition is no error to systemctl.
      this.#state = 'inactive/dead';
      this.#log(
        `MicroVM '${this.guest.name}' was skipped because of an unmet condition check (ConditionPathExists=${this.folder}/current/bin/microvm-run).`,
      );
      return;
    }
    this.#invocation = randomUUID().replaceAll('-', '');
    this.#state = 'active/running';
    this.boots += 1;
    this.#log(`Started MicroVM '${this.guest.name}'.`);
    void this.#boot(system, this.#life.signal);
  }

  /** Asks the host's own store: the path itself also resolves in the builder's, which would hide a missed copy. */
  #readSystem(runner: string): GuestSystem | undefined {
    const inStore = (path: string): string => this.host.path('nix/store', basename(path));
    const system = target(join(inStore(runner), 'share/microvm/system'));
    if (!system || !existsSync(join(inStore(runner), 'bin/microvm-run'))) return undefined;
    return JSON.parse(readFileSync(join(inStore(system), 'lab.json'), 'utf8'));
  }

  async #boot({ kind, joins, version, role, k3s }: GuestSystem, signal: AbortSignal): Promise<void> {
    if (!existsSync(join(this.folder, 'var.img')) && !this.installation?.service.founders)
      this.guest.wipeState();
    for (const image of IMAGES.map((name) => join(this.folder, name))) {
      if (!existsSync(image)) writeFileSync(image, `${image} ${randomUUID()}\n`);
    }
    await pause(kind === 'crashing' ? 100 : BOOT_MS, signal);
    if (signal.aborted) return;
    if (kind === 'crashing') return await this.#crash(signal);
    this.guest.powerOn();
    this.#log(`<<< Welcome to NixOS, ${this.guest.name} release ${version} >>>`);
    const fault = kind === 'broken' ? 'container runtime is down' : undefined;
    if (fault)
      this.#log('k3s[612]: level=error msg="containerd exited: overlayfs is not supported by this kernel"');
    this.#startService = () =>
      this.installation?.boot({
        role,
        joins,
        k3s,
        fault,
        startsNoPods: kind === 'no-pods',
        staysLearner: kind === 'learner',
      });
    if (!this.#isCutOff) this.#startService();
  }

  /** With `Restart=always` it stays `activating`, and never `failed`. */
  async #crash(signal: AbortSignal): Promise<void> {
    this.#log('qemu-system-x86_64: could not load kernel: Invalid argument');
    this.#state = 'activating/auto-restart';
    await pause(RESTART_DELAY_MS, signal);
    if (!signal.aborted) await this.#start().catch(() => this.#crash(this.#life.signal));
  }

  #unsetBooted(): void {
    rmSync(join(this.folder, 'booted'), { force: true });
  }

  #log(line: string): void {
    this.host.log(`microvm@${this.guest.name}`, line);
  }
}
