import { z } from 'zod';
import { hostAndPort } from './values.ts';

export const monitoring = z.strictObject({ listen: hostAndPort.optional() }).prefault({});
