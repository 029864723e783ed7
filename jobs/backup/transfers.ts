import { formatBytes, progressBar } from '../../src/common/format.ts';
import type { Transfer } from '../../src/kube/velero/objects.ts';

export const bytesMoved = (transfers: Transfer[]): number =>
  transfers.reduce((sum, { status }) => sum + status.progress.bytesDone, 0);

/** Nothing until one of them knows its size. */
export function describeProgress(transfers: Transfer[]): string | undefined {
  const [moved, total] = [
    bytesMoved(transfers),
    transfers.reduce((sum, { status }) => sum + status.progress.totalBytes, 0),
  ];
  return total > 0
    ? `${progressBar(moved, total).split(' ')[0]} ${formatBytes(moved)} of ${formatBytes(total)}`
    : undefined;
}

/** Each claim whose data did not arrive, with the mover's reason. */
export const failedTransfers = (transfers: Transfer[]): Map<string, string> =>
  new Map(
    transfers
      .filter(({ status }) => status.phase !== 'Completed')
      .map(({ spec, status }) => [
        spec.sourcePVC ?? spec.targetVolume?.pvc ?? '',
        status.message ?? status.phase,
      ]),
  );
