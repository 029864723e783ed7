// All that Slipway uses of the library. The build replaces this module with a bundle: see scripts/build.mjs.

export { type Cluster, KubeConfig, loadYaml, type User } from '@kubernetes/client-node';
