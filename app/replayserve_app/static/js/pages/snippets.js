// Code to paste into a trainer.

import { serverUrl } from "../api.js";
import { describeColumns } from "../columns.js";
import { fill, h } from "../dom.js";
import { hasToken } from "../token.js";
import { button, card } from "../widgets.js";

// With more bytes of images in a step, as robots' cameras have, a batch of stacks is too large for a reply.
const MOST_STACKED_BYTES = 1 << 20;

function trainingLoop(kind, info) {
  const images = describeColumns(info).filter((column) => column.isImage && column.isObservation);
  const isStacked = images.reduce((sum, column) => sum + column.rowBytes, 0) <= MOST_STACKED_BYTES;
  const options = images.length ? `32${isStacked ? ", n_frames=4" : ""}` : "256";
  return [
    "import replayserve",
    "",
    // The token itself stays out of anything that may be pasted into a repository.
    ...(hasToken() ? ["# The client reads its token from REPLAYSERVE_TOKEN."] : []),
    `client = replayserve.Client(${JSON.stringify(serverUrl())})`,
    `${kind} = client.${kind}(${JSON.stringify(info.name)})`,
    "",
    `for batch in ${kind}.batches(${options}):`,
    "    print(batch.actions.shape, batch.rewards.mean())",
    "    break",
  ].join("\n");
}

/** `kind` is "dataset" or "buffer". */
export function snippetCard(kind, info) {
  const code = h("pre", { tabindex: 0 }, trainingLoop(kind, info));
  const copy = button("Copy", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      fill(copy, "Copied");
    } catch {
      // Browsers keep the clipboard from plain HTTP on any host but localhost.
      getSelection().selectAllChildren(code);
      fill(copy, "Selected: now copy it");
    }
    setTimeout(() => fill(copy, "Copy"), 2500);
  });
  return card("Train on it", copy, code);
}
