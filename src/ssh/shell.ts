import { quote } from 'shlex';

/** Shell source. Only `sh` makes one, so a plain string can't be run by mistake. */
export class Script {
  constructor(
    readonly text: string,
    /** It stops or restarts something, so only a step that has declared a disruption may send it. */
    readonly disrupts = false,
  ) {}
}

type Part = string | number | readonly string[] | Script;

function render(part: Part | undefined): string {
  if (part instanceof Script) return part.text;
  if (typeof part === 'object') return part.map(render).join(' ');
  if (String(part).includes('\0')) throw new Error('A shell word cannot hold a NUL character');
  return quote(String(part));
}

/** Looked for in the template's own text, where a NUL stands for each value. Stopping a timer disrupts nothing. */
const DISRUPTS = /\bsystemctl (\w*restart|stop|kill|isolate|reboot|poweroff|halt|kexec)\b(?! \0\.timer)/;

/** A template whose values each become one quoted word; an array becomes several, and a script is inlined. */
export function sh(source: TemplateStringsArray, ...parts: Part[]): Script {
  return new Script(
    source.raw.reduce((text, next, index) => text + render(parts[index - 1]) + next),
    DISRUPTS.test(source.raw.join('\0')) || parts.some((part) => part instanceof Script && part.disrupts),
  );
}

/** For a script whose text does not show that it stops or restarts something. */
export const disruptive = ({ text }: Script): Script => new Script(text, true);

/** Reads the `key=value` lines that `systemctl show` and Slipway's own probes print. */
export function parseFields(output: string): Record<string, string | undefined> {
  return Object.fromEntries([...output.matchAll(/^(\w+)=(.*)$/gm)].map(([, key, value]) => [key, value]));
}
