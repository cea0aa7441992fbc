// The view that the filters and marks make: what it has, its line of Python, and saving it as a dataset.

import { datasetPath, request } from "../api.js";
import { fill, h } from "../dom.js";
import { following } from "../following.js";
import * as format from "../format.js";
import { clientCall, copyableCode, datasetCalls } from "../python.js";
import { saveForm } from "../transfers/saving.js";
import { button, card } from "../widgets.js";

function describe({ ticked, excluded, listed }) {
  if (ticked.length)
    return `The view has the ${format.counted(ticked.length, "ticked episode")}, whatever the filters.`;
  const less = excluded.length ? `, less the ${format.count(excluded.length)} excluded` : "";
  if (listed) return `The view has the episodes that pass the filters${less}.`;
  return less
    ? `The view has all episodes${less}.`
    : "The view has all episodes. Filter, tick or exclude some to narrow it.";
}

export function viewCard(dataset, curation, mayWrite) {
  const { code, copy } = copyableCode("Copy as Python");
  code.classList.add("wrapped"); // or the view, at the end of its line, would be out of sight
  const words = h("span");
  const unmark = button("Clear ticks and exclusions", () => {
    curation.choose({ ticked: null, excluded: null, fingerprint: null });
    copy.focus();
  });
  curation.follow((now) => {
    fill(words, describe(now));
    unmark.hidden = now.ticked.length + now.excluded.length === 0;
    fill(
      code,
      `import replayserve\n\ndataset = ${clientCall()}${datasetCalls(dataset.info.name, dataset.info.pin, now.recipes)}`,
    );
  });
  const save = mayWrite && saveForm(dataset.info, () => curation.now().view);
  return card("View", copy, h("div.stack", {}, h("div.controls", {}, words, unmark), code, save));
}

/** Episodes keep their numbers through an append, but not when the dataset is replaced. */
export function foreignMarksNotice(dataset, curation) {
  const element = h("div");
  const check = following(element, dataset.signal, async (fingerprint, signal) => {
    if (!fingerprint || fingerprint === dataset.info.pin) return null;
    try {
      await request(datasetPath(dataset.info.name), { query: { fingerprint }, signal });
    } catch (error) {
      if (error.problem?.code !== "fingerprint_mismatch") throw error;
      const text =
        "These ticks and exclusions were made before the dataset was replaced, so they may name other episodes.";
      const keep = button("Keep them", () => {
        curation.choose({ fingerprint: dataset.info.pin });
        element.closest("main").focus({ preventScroll: true });
      });
      return h("div.notice.warn", { role: "alert" }, text, keep);
    }
  });
  curation.follow(({ markedOn }) => check(markedOn));
  return element;
}
