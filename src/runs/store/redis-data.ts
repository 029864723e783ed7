import { accessSync, constants, existsSync, readdirSync, statfsSync, statSync } from 'node:fs';
import { cp, mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { findSpareFolder, makeSpareFolder } from '../../state/spare-folder.ts';
import { syncToDisk } from '../../state/state-file.ts';
import { cantWrite, whyUnwritable } from '../../state/writable.ts';

/** The append-only file: a folder since Redis 7. */
const DATA = ['appendonlydir', 'appendonly.aof'];
/** While this file is in the spare folder, the data there is the newer. */
const IN_USE = 'in-use';
/** More than any one write of Redis's. */
const ROOM_BYTES = 256 * 1024;

const dataIn = (folder: string): string[] => DATA.filter((name) => existsSync(join(folder, name)));

function withContents(path: string): string[] {
  return statSync(path).isDirectory() ? [path, ...readdirSync(path).map((name) => join(path, name))] : [path];
}

const pathsIn = (folder: string): string[] =>
  dataIn(folder).flatMap((name) => withContents(join(folder, name)));

/**
 * Where the embedded Redis keeps its data. Redis exits when it can't write, and every read and rollback needs it. So
 * while `redis/` in the state folder takes no writes, a copy in memory is used. Redis must be stopped for each move.
 */
export class RedisData {
  readonly onDisk: string;

  constructor(private readonly stateDir: string) {
    this.onDisk = join(stateDir, 'redis');
  }

  /** Nothing while the data is on the disk. */
  get inMemory(): string | undefined {
    const spare = findSpareFolder(this.stateDir);
    return spare && existsSync(join(spare, 'redis', IN_USE)) ? join(spare, 'redis') : undefined;
  }

  get folder(): string {
    return this.inMemory ?? this.onDisk;
  }

  /** Why Redis can't run on the disk. Coming back takes more room than staying, so that it doesn't go to and fro. */
  whyNotOnDisk(): string | undefined {
    const { inMemory, onDisk } = this;
    let path = onDisk;
    try {
      for (path of pathsIn(onDisk)) accessSync(path, constants.W_OK);
      path = onDisk;
      const problem = whyUnwritable(onDisk, inMemory ? 2 * ROOM_BYTES : ROOM_BYTES);
      if (problem || !inMemory) return problem;
      const { bavail, bsize } = statfsSync(onDisk);
      const needed = pathsIn(inMemory).reduce((sum, file) => sum + statSync(file).size, 2 * ROOM_BYTES);
      return bavail * bsize < needed ? `Can't write ${onDisk}: the disk is nearly full.` : undefined;
    } catch (error) {
      return cantWrite(path, error);
    }
  }

  async moveToMemory(): Promise<void> {
    // Data that can't even be listed must not be taken for none, and later replaced.
    if (existsSync(this.stateDir) && statSync(this.stateDir).isDirectory()) readdirSync(this.stateDir);
    if (existsSync(this.onDisk) && statSync(this.onDisk).isDirectory()) readdirSync(this.onDisk);
    const folder = join(makeSpareFolder(this.stateDir), 'redis');
    await rm(folder, { recursive: true, force: true });
    await mkdir(folder, { mode: 0o700 });
    for (const name of dataIn(this.onDisk))
      await cp(join(this.onDisk, name), join(folder, name), { recursive: true });
    await writeFile(join(folder, IN_USE), '');
  }

  async moveToDisk(): Promise<void> {
    const { inMemory, onDisk } = this;
    if (!inMemory) return;
    for (const name of dataIn(inMemory)) {
      const [path, draft] = [join(onDisk, name), join(onDisk, `${name}.new`)];
      try {
        await rm(draft, { recursive: true, force: true });
        await cp(join(inMemory, name), draft, { recursive: true });
        for (const file of withContents(draft)) await syncToDisk(file);
        await rm(path, { recursive: true, force: true });
        await rename(draft, path);
      } finally {
        await rm(draft, { recursive: true, force: true });
      }
    }
    await rm(join(inMemory, IN_USE));
    await rm(inMemory, { recursive: true, force: true });
  }

  /** For data that Redis can't load. Returns where it is kept. */
  async setAside(): Promise<string[]> {
    const { folder } = this;
    const paths = dataIn(folder).map((name) => join(folder, name));
    const suffix = `.damaged-${Date.now()}`;
    for (const path of paths) await rename(path, path + suffix);
    return paths.map((path) => path + suffix);
  }
}
