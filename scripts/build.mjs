import { execFileSync } from 'node:child_process';
import { build } from 'rolldown';

execFileSync(process.execPath, ['node_modules/typescript/bin/tsc'], { stdio: ['ignore', 2, 2] });

// Any import of the Kubernetes client loads its generated code for every API, which keeps 24 MiB of heap for nothing.
await build({
  input: 'src/kube/client-library.ts',
  platform: 'node',
  logLevel: 'warn',
  treeshake: { moduleSideEffects: (id) => !id.includes('/@kubernetes/client-node/') },
  output: { file: 'dist/src/kube/client-library.js', format: 'esm', codeSplitting: false },
});
