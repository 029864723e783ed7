import { z } from 'zod';
import { Failure, messageOf } from '../common/errors.ts';
import { outputOf, runProgram } from '../common/program.ts';
import { SECOND } from '../common/time.ts';

export const execSettings = z.object({
  command: z.string(),
  args: z.array(z.coerce.string()).nullish(),
  env: z.array(z.object({ name: z.string(), value: z.coerce.string() })).nullish(),
  apiVersion: z.string().default('client.authentication.k8s.io/v1beta1'),
  installHint: z.string().nullish(),
  provideClusterInfo: z.boolean().nullish(),
});

const credential = z
  .object({
    token: z.string().optional(),
    clientCertificateData: z.string().optional(),
    clientKeyData: z.string().optional(),
    expirationTimestamp: z.string().nullish(),
  })
  .refine(({ token, clientKeyData }) => token || clientKeyData);
type Credential = z.output<typeof credential>;

const TIMEOUT_MS = 30 * SECOND;

/** A kubeconfig's credential plugin, run as kubectl runs it: once, and again when its answer expires or is refused. */
export class ExecPlugin {
  #latest?: Promise<Credential>;
  #expiresAt = Number.POSITIVE_INFINITY;

  constructor(
    private readonly settings: z.output<typeof execSettings>,
    private readonly describeCluster: () => object,
  ) {}

  credential(): Promise<Credential> {
    if (Date.now() >= this.#expiresAt) this.forget();
    this.#latest ??= this.#run().catch((error) => {
      this.forget();
      throw error;
    });
    return this.#latest;
  }

  forget(): void {
    this.#latest = undefined;
    this.#expiresAt = Number.POSITIVE_INFINITY;
  }

  async #run(): Promise<Credential> {
    const { command, args, env, apiVersion, installHint, provideClusterInfo } = this.settings;
    const what = `The kubeconfig's plugin ${command}`;
    const spec = { interactive: false, ...(provideClusterInfo && { cluster: this.describeCluster() }) };
    const result = await runProgram([command, ...(args ?? [])], {
      timeoutMs: TIMEOUT_MS,
      env: {
        ...Object.fromEntries((env ?? []).map(({ name, value }) => [name, value])),
        KUBERNETES_EXEC_INFO: JSON.stringify({ kind: 'ExecCredential', apiVersion, spec }),
      },
    }).catch((error) => {
      throw new Failure(
        `The kubeconfig's plugin did not run: ${messageOf(error)}. ${installHint ?? ''}`.trim(),
      );
    });
    // Its standard output may hold a token, so no message quotes it.
    outputOf({ ...result, stdout: '' }, what);
    try {
      const status = credential.parse(JSON.parse(result.stdout).status);
      this.#expiresAt = Date.parse(status.expirationTimestamp ?? '') || Number.POSITIVE_INFINITY;
      return status;
    } catch {
      throw new Failure(`${what} printed no ExecCredential with a token or a certificate`);
    }
  }
}
