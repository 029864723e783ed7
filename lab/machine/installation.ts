import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import type { NodeService } from '../cluster/node-service.ts';
import type { Site } from '../site.ts';
import type { LabMachine } from './machine.ts';
import type { Reply } from './systemd.ts';

const PHYSICAL_LINKS = ['lo', 'eth0', 'mgmt-br'];
const CNI_LINKS = {
  k3s: ['cilium_net@cilium_host', 'cilium_host@cilium_net', 'cilium_vxlan', 'cni0'],
  rke2: ['flannel.1', 'cali05b22ce82b3@if2'],
};

/** k3s or RKE2 as its installer leaves it on bare metal: a unit, an uninstaller, processes and CNI interfaces. */
export class Installation {
  readonly unitName: string;
  readonly uninstaller: string;
  isEnabled = true;
  /** Lets a test make the uninstaller cut SSH, or stop before it has cleaned up. */
  uninstallFault?: 'cuts-ssh' | 'gives-up';
  #links: string[] = [];

  constructor(
    private readonly site: Site,
    private readonly machine: LabMachine,
    private readonly service: NodeService,
  ) {
    const isServer = service.spec.role === 'server';
    const k3s = isServer ? 'k3s' : 'k3s-agent';
    this.unitName = `${site.program === 'k3s' ? k3s : `rke2-${isServer ? 'server' : 'agent'}`}.service`;
    this.uninstaller = machine.path(
      site.program === 'k3s' ? `usr/local/bin/${k3s}-uninstall.sh` : 'opt/rke2/bin/rke2-uninstall.sh',
    );
  }

  putOnMachine(): void {
    const { machine, service } = this;
    const { isNixos } = service.spec;
    machine.systemd.units.set(this.unitName, {
      properties: () => ({
        ActiveState: service.isRunning ? 'active' : 'inactive',
        UnitFileState: this.isEnabled ? 'enabled' : 'disabled',
      }),
      verbs: {
        start: () => this.#start(),
        stop: () => (this.site.program === 'k3s' ? service.stop() : service.stopKubelet()),
        disable: () => {
          if (isNixos)
            throw new Error(
              'Failed to disable unit: File /etc/systemd/system/multi-user.target.wants: Read-only file system',
            );
          this.isEnabled = false;
        },
      },
    });
    machine.simulate('pgrep', (args) => this.#pgrep(args));
    machine.simulate('ip', (args) => this.#ip(args));
    if (isNixos) {
      writeFileSync(machine.path('etc/NIXOS'), '');
      return;
    }
    mkdirSync(dirname(this.uninstaller), { recursive: true });
    machine.simulate('uninstall', () => this.#uninstall(), this.uninstaller);
  }

  /** At power-on. A node that was never uninstalled rejoins. */
  boot(): void {
    this.#links = [];
    if (this.isEnabled) this.#start();
  }

  #start(): void {
    this.#links = [...CNI_LINKS[this.site.program]];
    this.service.start({ joins: true });
  }

  #pgrep([flag, pattern = '', ...extra]: string[]): Reply {
    if (flag !== '-x' || extra.length > 0) return { code: 2, stderr: 'lab: pgrep knows only -x PATTERN\n' };
    const name = this.site.program === 'rke2' ? 'kubelet' : `k3s-${this.service.spec.role}`;
    return this.service.isRunning && new RegExp(`^(${pattern})$`).test(name)
      ? { code: 0, stdout: '1234\n' }
      : { code: 1 };
  }

  #ip(args: string[]): Reply {
    if (args.join(' ') === '-o link show') {
      return {
        code: 0,
        stdout: [...PHYSICAL_LINKS, ...this.#links]
          .map((link, index) => `${index + 1}: ${link}: <BROADCAST,UP> mtu 1500\n`)
          .join(''),
      };
    }
    if (args.length !== 3 || args.slice(0, 2).join(' ') !== 'link delete')
      return { code: 255, stderr: `lab: ip does not know "${args.join(' ')}"\n` };
    const before = this.#links.length;
    // Deleting one end of a veth pair takes the other with it.
    this.#links = this.#links.filter((link) => !link.split('@').includes(args[2] ?? ''));
    return this.#links.length < before
      ? { code: 0 }
      : { code: 1, stderr: `Cannot find device "${args[2]}"\n` };
  }

  /** RKE2's exits non-zero on a normal Harvester removal, and deletes itself either way. k3s's leaves Cilium's links. */
  async #uninstall(): Promise<Reply> {
    if (this.uninstallFault === 'cuts-ssh') this.machine.cutConnections();
    await this.service.stop();
    this.isEnabled = false;
    this.machine.systemd.units.delete(this.unitName);
    if (this.uninstallFault !== 'gives-up') {
      this.#links = this.#links.filter((link) => link.startsWith('cilium'));
      this.machine.wipeState();
    }
    rmSync(this.uninstaller);
    if (this.site.topology.distribution !== 'harvester')
      return { code: 0, stdout: '+ rm -rf /var/lib/rancher\n' };
    return {
      code: 1,
      stdout: "\u001b[31mCleanup didn't complete successfully\u001b[0m\nRemoving uninstall script\n",
    };
  }
}
