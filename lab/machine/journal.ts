interface Entry {
  at: number;
  invocation?: string;
  message: string;
}

/** Where the kernel's lines are kept. No unit can have this name. */
export const KERNEL = '(kernel)';

const MOST_ENTRIES = 500;
const FLAG = /^--(unit|lines|since|output|output-fields)=(.*)$/;

/** As journald's JSON has it, a message with a control code is a list of bytes. */
function toJson({ invocation, message }: Entry): string {
  return JSON.stringify({
    MESSAGE: /\p{Cc}/u.test(message.replace(/[\n\t]/g, '')) ? [...Buffer.from(message)] : message,
    _SYSTEMD_INVOCATION_ID: invocation || undefined,
  });
}

/** A machine's journal. It keeps every run of a unit, and prints what was logged byte for byte. */
export class Journal {
  readonly #units = new Map<string, Entry[]>();

  add(unit: string, message: string, invocation?: string): void {
    const earlier = (this.#units.get(unit) ?? []).slice(-MOST_ENTRIES);
    this.#units.set(unit, [...earlier, { at: Date.now(), invocation, message }]);
  }

  /** What `journalctl` prints. Nothing for a call that it doesn't know. */
  print(args: string[]): string | undefined {
    const flags = args
      .filter((arg) => !['--no-pager', '--dmesg'].includes(arg))
      .map((arg) => FLAG.exec(arg)?.slice(1));
    const units = args.includes('--dmesg')
      ? [KERNEL]
      : flags.flatMap(([name, unit = ''] = []) =>
          name !== 'unit' ? [] : unit.includes('.') ? unit : `${unit}.service`,
        );
    const { lines, since = '@0', output } = Object.fromEntries(flags.filter((flag) => flag !== undefined));
    if (
      flags.includes(undefined) ||
      units.length === 0 ||
      !/^@\d+$/.test(since) ||
      !['cat', 'json'].includes(output)
    )
      return undefined;
    return units
      .flatMap((unit) => this.#units.get(unit) ?? [])
      .sort((a, b) => a.at - b.at)
      .filter(({ at }) => at >= Number(since.slice(1)) * 1000)
      .slice(-Number(lines))
      .map((entry) => `${output === 'json' ? toJson(entry) : entry.message}\n`)
      .join('');
  }
}
