// Stands in for a program on a lab machine: it hands its arguments to the lab, which plays the program.
// Usage: simulated.mjs URL PROGRAM [ARGUMENT...]
import { request } from 'node:http';
import { json } from 'node:stream/consumers';

const [url, ...argv] = process.argv.slice(2);
request(url, { method: 'POST' }, async (response) => {
  const { code, stdout = '', stderr = '' } = await json(response);
  process.stdout.write(stdout);
  process.stderr.write(stderr);
  process.exitCode = code;
}).end(JSON.stringify(argv));
