export function count(amount: number, noun: string, plural = `${noun}s`): string {
  return `${amount} ${amount === 1 ? noun : plural}`;
}

export function formatDuration(ms: number): string {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 60) return ms > 0 && ms < 950 ? `${Math.round(ms)}ms` : `${seconds}s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return minutes < 10 && seconds % 60 ? `${minutes}m ${seconds % 60}s` : `${minutes}m`;
  const hours = Math.floor(minutes / 60);
  if (hours < 48) return minutes % 60 ? `${hours}h ${minutes % 60}m` : `${hours}h`;
  return `${Math.floor(hours / 24)}d`;
}

export const MIB = 2 ** 20;

export function formatBytes(bytes: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, Math.abs(bytes))) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power]}`;
}

export function progressBar(done: number, total: number): string {
  const filled = total === 0 ? 0 : Math.max(0, Math.min(10, Math.floor((10 * done) / total)));
  return `${'▰'.repeat(filled)}${'▱'.repeat(10 - filled)} ${done}/${total}`;
}

export function truncate(text: string, most: number): string {
  if (text.length <= most) return text;
  return `${text.slice(0, most - 1).replace(/[\ud800-\udbff]$/, '')}…`;
}

/** By ECMA-48's grammar. Node's own pattern misses those that systemd sends to a console, such as `ESC[!p`. */
const TERMINAL_CODE =
  // biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it is for
  /(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]/g;

/** Drops terminal escapes, control codes and the marks that reorder text; keeps line breaks and tabs. */
export function printable(text: string): string {
  return text.replace(TERMINAL_CODE, '').replace(/(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, '');
}

export function lastLines(text: string, most: number): string {
  return printable(text)
    .trimEnd()
    .split('\n')
    .slice(-most)
    .map((line) => truncate(line, 300))
    .join('\n');
}

export function capitalise(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** `a, b and c`. */
export function inWords(names: readonly string[], most = 6): string {
  return names.length > most ? firstFew(names, most) : new Intl.ListFormat('en-GB').format(names);
}

/** For a list inside a sentence. */
export function firstFew(names: readonly string[], most = 6): string {
  return names.length > most
    ? `${names.slice(0, most).join(', ')} and ${names.length - most} more`
    : names.join(', ');
}
