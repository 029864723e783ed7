import { minimatch } from 'minimatch';
import { Journal } from './journal.ts';

export interface Unit {
  properties(): Record<string, string>;
  /** The unit file, for `systemctl cat`. */
  text?: string;
  /** Each verb resolves when systemd's job would end. It throws if the job fails. */
  verbs: Record<string, () => Promise<void> | void>;
}

export interface Reply {
  code: number;
  stdout?: string;
  stderr?: string;
}

const NOT_FOUND = {
  LoadState: 'not-found',
  ActiveState: 'inactive',
  SubState: 'dead',
  InvocationID: '',
  Job: '',
  UnitFileState: '',
  Wants: '',
  RequiredBy: '',
  RequisiteOf: '',
  BoundBy: '',
  ConsistsOf: '',
};

export const unknownCall = (program: string, args: string[]): Reply => ({
  code: 64,
  stderr: `lab: ${program} does not know "${args.join(' ')}"\n`,
});
const withSuffix = (name: string): string =>
  /\.(service|target|timer)$/.test(name) ? name : `${name}.service`;

/** `systemctl` and `journalctl` for one machine. A call that it doesn't know fails. */
export class Systemd {
  readonly units = new Map<string, Unit>();
  /** These act on the lab machine, and never on the real one. */
  onReboot?: () => void;
  onPowerOff?: () => void;
  onReload?: () => void;
  readonly #journal = new Journal();

  log(unit: string, line: string): void {
    this.#journal.add(unit, line, this.units.get(unit)?.properties().InvocationID);
  }

  async systemctl(args: string[]): Promise<Reply> {
    const flags = args.filter((arg) => arg.startsWith('-') && arg !== '--');
    const [verb = '', target = '', ...extra] = args.filter((arg) => !arg.startsWith('-'));
    const name = withSuffix(target);
    const unit = this.units.get(name);
    const handler = new Map([
      ['reboot', this.onReboot],
      ['poweroff', this.onPowerOff],
      ['daemon-reload', this.onReload],
    ]).get(args.join(' '));
    if (handler) {
      handler();
      return { code: 0 };
    }
    if (args.join(' ') === 'list-units --plain --no-legend --full') return this.#listUnits();
    if (verb === 'show' && target && flags.length === 1 && flags[0]?.startsWith('--property='))
      return (
        this.#show([target, ...extra], flags[0].slice('--property='.length).split(',')) ??
        unknownCall('systemctl', args)
      );
    if (!target || extra.length > 0) return unknownCall('systemctl', args);
    if (flags.length > 0 && `${verb} ${flags}` !== 'start --no-block') return unknownCall('systemctl', args);
    if (verb === 'cat')
      return unit?.text
        ? { code: 0, stdout: unit.text }
        : { code: 1, stderr: `No files found for ${name}.\n` };
    if (verb === 'reset-failed') {
      for (const [candidate, { verbs }] of this.units) if (minimatch(candidate, name)) await verbs[verb]?.();
      return { code: 0 };
    }
    if (!unit) return { code: 5, stderr: `Failed to ${verb} ${name}: Unit ${name} not found.\n` };
    if (!Object.hasOwn(unit.verbs, verb)) return unknownCall('systemctl', args);
    try {
      await unit.verbs[verb]?.();
      return { code: 0 };
    } catch (error) {
      return { code: 1, stderr: `${(error as Error).message}\n` };
    }
  }

  /** A unit that systemd doesn't know still has properties. */
  propertiesOf(name: string): Record<string, string> {
    const unit = this.units.get(withSuffix(name));
    return { ...NOT_FOUND, ...(unit && { LoadState: 'loaded', ...unit.properties() }) };
  }

  #show(names: string[], keys: string[]): Reply | undefined {
    const units = names.map((name) => this.propertiesOf(name));
    if (!units.every((all) => keys.every((key) => key in all))) return undefined;
    return {
      code: 0,
      stdout: units.map((all) => keys.map((key) => `${key}=${all[key]}\n`).join('')).join('\n'),
    };
  }

  #listUnits(): Reply {
    const rows = [...this.units.keys()].sort().flatMap((name) => {
      const { LoadState, ActiveState, SubState } = this.propertiesOf(name);
      return ActiveState === 'inactive'
        ? []
        : `${name.padEnd(44)} ${LoadState} ${ActiveState} ${SubState} A unit of the lab\n`;
    });
    return { code: 0, stdout: rows.join('') };
  }

  journalctl(args: string[]): Reply {
    const stdout = this.#journal.print(args);
    return stdout === undefined ? unknownCall('journalctl', args) : { code: 0, stdout };
  }
}
