// Code to paste into a trainer.

import { describeColumns } from "../columns.js";
import { fill } from "../dom.js";
import { clientCall, copyableCode, datasetCalls, literal } from "../python.js";
import { hasToken } from "../token.js";
import { card } from "../widgets.js";

// With more bytes of images in a step, as robots' cameras have, a batch of stacks is too large for a reply.
const MOST_STACKED_BYTES = 1 << 20;
const LOOP_BODY = ["    print(batch.actions.shape, batch.rewards.mean())", "    break"];

function batchOptions(info) {
  const images = describeColumns(info).filter((column) => column.isImage && column.isObservation);
  const isStacked = images.reduce((sum, column) => sum + column.rowBytes, 0) <= MOST_STACKED_BYTES;
  return images.length ? `32${isStacked ? ", n_frames=4" : ""}` : "256";
}

/** A view is pinned, since the numbers of its episodes hold only for this content. */
export const datasetLoop = (info, recipes) => [
  `dataset = client${datasetCalls(info.name, recipes.length ? info.pin : null, recipes)}`,
  "",
  `for batch in dataset.batches(${batchOptions(info)}):`,
  ...LOOP_BODY,
];

export const bufferLoop = (info) => [
  `buffer = client.buffer(${literal(info.name)})`,
  "",
  "try:",
  `    for batch in buffer.batches(${batchOptions(info)}, timeout=2):`,
  ...LOOP_BODY.map((line) => `    ${line}`),
  "except replayserve.Timeout as error:  # actors have not added enough steps yet",
  "    print(error)",
];

/** Gives an element, and `show(loop)` for the lines that follow the making of a client. */
export function snippetCard() {
  const { code, copy } = copyableCode("Copy");
  // The token itself stays out of anything that may be pasted into a repository.
  const tokenNote = hasToken() ? ["# The client reads its token from REPLAYSERVE_TOKEN."] : [];
  function show(loop) {
    const text = ["import replayserve", "", ...tokenNote, `client = ${clientCall()}`, ...loop].join("\n");
    if (text !== code.textContent) fill(code, text);
  }
  return { element: card("Train on it", copy, code), show };
}
