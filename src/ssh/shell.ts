import { quote } from 'shlex';

/** Shell source. Only `sh` makes one, so a plain string can't be run by mistake. */
export class Script {
  constructor(readonly text: string) {}
}

type Part = string | number | readonly string[] | Script;

function render(part: Part | undefined): string {
  if (part instanceof Script) return part.text;
  if (typeof part === 'object') return part.map(render).join(' ');
  if (String(part).includes('\0')) throw new Error('A shell word cannot hold a NUL character');
  return quote(String(part));
}

/** A template whose values each become one quoted word; an array becomes several, and a script is inlined. */
export function sh(source: TemplateStringsArray, ...parts: Part[]): Script {
  return new Script(source.raw.reduce((text, next, index) => text + render(parts[index - 1]) + next));
}

/** Reads the `key=value` lines that `systemctl show` and Slipway's own probes print. */
export function parseFields(output: string): Record<string, string | undefined> {
  return Object.fromEntries([...output.matchAll(/^(\w+)=(.*)$/gm)].map(([, key, value]) => [key, value]));
}
