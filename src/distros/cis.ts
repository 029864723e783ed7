import type { SshClient } from '../ssh/client.ts';
import { type Script, sh } from '../ssh/shell.ts';

// What an RKE2 server exits without, under a `profile`.

const KERNEL_PARAMETERS = [
  'vm.overcommit_memory=1',
  'vm.panic_on_oom=0',
  'kernel.panic=10',
  'kernel.panic_on_oops=1',
];

/** Every profile runs etcd as its own user. Only the CIS ones look at the kernel. */
export async function readProfileGaps(
  machine: SshClient,
  profile: string,
): Promise<{ lacksEtcdUser: boolean; kernelParameters: string[] }> {
  const output = await machine.output(
    `Checking what the ${profile} profile needs`,
    sh`
      { getent passwd etcd && getent group etcd; } > /dev/null || echo etcd
      for wanted in ${profile.startsWith('cis') ? KERNEL_PARAMETERS : []}; do
        key=$(echo "$wanted" | sed 's/=.*//')
        [ "$key=$(sysctl -n "$key")" = "$wanted" ] || echo "$wanted"
      done`,
  );
  const gaps = output.split('\n');
  return { lacksEtcdUser: gaps.includes('etcd'), kernelParameters: gaps.filter((gap) => gap.includes('=')) };
}

export const addEtcdUser: Script = sh`
  getent group etcd > /dev/null || groupadd --system etcd
  getent passwd etcd > /dev/null || useradd --system --gid etcd --no-create-home --shell /sbin/nologin etcd`;
