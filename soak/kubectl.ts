import type { Lab } from '../lab/lab.ts';

export function kubectlArgv({ site, pki }: Lab, ...args: string[]): string[] {
  return [
    site.tool('kubectl'),
    `--kubeconfig=${pki.adminKubeconfig}`,
    `--cache-dir=${site.path('pki/cache')}`,
    ...args,
  ];
}

/** As the cluster's admin. */
export function kubectl(lab: Lab, ...args: string[]): Promise<string> {
  return lab.site.run(kubectlArgv(lab, '--request-timeout=5s', ...args));
}
