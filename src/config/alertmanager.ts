import { z } from 'zod';
import { duration, hostAndPort, type Surroundings, secret } from './values.ts';

const label = z.string().regex(/^[a-zA-Z_]\w*$/, "must be a label's name");

export const alertmanager = (around: Surroundings) =>
  z
    .strictObject({
      url: z
        .url({ protocol: /^https?$/ })
        .refine((url) => !/^\w+:\/\/[^/]*@/.test(url), 'must have no password in it: use authorization')
        .optional(),
      service: z
        .string()
        .regex(/^[a-z\d-]+\/[a-z\d-]+(:[a-z\d-]+)?$/, 'must be namespace/name, or namespace/name:port')
        .optional(),
      authorization: secret(around).optional(),
      holdOn: z.array(z.string().min(1)).default(['critical']),
      match: z.record(label, z.string().min(1)).default({}),
      machineLabels: z.array(label).default(['node', 'instance']),
      lease: duration.prefault('5m'),
    })
    .refine(
      ({ url, service }) => (url === undefined) !== (service === undefined),
      'needs exactly one of url and service',
    )
    .refine(
      ({ service, authorization }) => !(service && authorization),
      "the API server's proxy drops authorization, so that needs url",
    );

export const webhook = (around: Surroundings) =>
  z.strictObject({
    listen: hostAndPort,
    secret: secret(around).pipe(z.string().min(16, 'must be 16 characters or more')),
  });
