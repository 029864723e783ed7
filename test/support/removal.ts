/** What a removal ran on the machine, without its reads. */
export const callsOn = (lab, node) =>
  lab.fleet.machine(node).history.filter((line) => !/^(systemctl show|pgrep|ip -o|df)/.test(line));

export async function remove(lab, node, user = 'admin') {
  const run = await lab.start(`/node remove ${node}`, user);
  await run.confirm({ user });
  const typed = await run.confirm({ typed: node });
  return { run, typed, end: await run.ends('succeeded') };
}
