import { z } from 'zod';

// The values of /host fix. They end up in commands that run as root at boot, so each is held to its form.

const PUBLIC_KEY = /^(ssh-(ed25519|rsa)|ecdsa-sha2-nistp\d+|sk-[\w.@-]+) [A-Za-z0-9+/]{40,}={0,2}( .*)?$/;

export const hostFixes = z
  .strictObject({
    nics: z.array(z.string().regex(/^\w[\w.-]{0,14}$/, "must be a network interface's name")).default([]),
    exemptNamespaces: z
      .array(z.string().regex(/^[a-z0-9][a-z0-9-]*$/, "must be a namespace's name"))
      .default([]),
    sshUser: z
      .strictObject({
        name: z
          .string()
          .regex(/^[a-z_][a-z0-9_-]{0,31}$/, 'must be a Unix user name')
          .refine((name) => !['root', 'rancher'].includes(name), "must not be one of Harvester's own users"),
        keys: z.array(z.string().trim().regex(PUBLIC_KEY, 'must be the one line of a .pub file')).min(1),
      })
      .optional(),
  })
  .prefault({});
