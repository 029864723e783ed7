/** Aborts on Ctrl-C, on SIGTERM, and when the terminal closes. */
export function untilInterrupted(): AbortSignal {
  const interrupted = new AbortController();
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => interrupted.abort());
  return interrupted.signal;
}
