export interface InitOptions {
  config: string;
  kubeconfig?: string;
  context?: string;
  name?: string;
  host?: string[];
  server?: string;
  flake?: string;
  ref?: string;
  sshConfig?: string;
  sshUser?: string;
  identityFile?: string;
  knownHosts?: string;
  tokenFile?: string;
  applicationId?: string;
  guild?: string;
  channel?: string;
  admin?: string[];
  base?: string;
  yes?: boolean;
  force?: boolean;
}
