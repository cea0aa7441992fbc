// The episode browser: a paged list beside the player of the chosen episode.

import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { episodeViewer } from "../player/viewer.js";
import { button, card, table } from "../widgets.js";

const PAGE_SIZE = 10;

function ending({ terminated, truncated }) {
  if (terminated) return truncated ? "both" : "terminated";
  return truncated ? "truncated" : "unfinished";
}

/** `onChoose` is told the number of each episode that is opened. */
export function episodeBrowser(dataset, firstChoice, onChoose) {
  const last = dataset.info.total_episodes - 1;
  const list = table([["Episode"], ["Steps", ".number"], ["Return", ".number"], ["End"]]);
  const viewer = episodeViewer(dataset, () => {});
  const range = h("span.muted");
  let chosen, shownOffset, entries;

  const onchange = () => open(numberInput.valueAsNumber);
  const numberInput = h("input", { type: "number", min: 0, max: last, onchange });
  const earlier = button("‹", () => open(pageOf(chosen) - PAGE_SIZE), { "aria-label": "Earlier episodes" });
  const later = button("›", () => open(pageOf(chosen) + PAGE_SIZE), { "aria-label": "Later episodes" });
  const pageOf = (index) => index - (index % PAGE_SIZE);

  function row(entry) {
    const name = h(
      "button.plain",
      { type: "button", "aria-label": `Episode ${entry.index}` },
      String(entry.index),
    );
    const element = list.row([name, format.count(entry.length), format.number(entry.return), ending(entry)]);
    element.addEventListener("click", () => open(entry.index));
    return element;
  }

  async function showPage(offset, signal) {
    if (offset === shownOffset) return;
    entries = (await dataset.json("episodes", { offset, limit: PAGE_SIZE }, signal)).episodes;
    shownOffset = offset;
    fill(list.body, entries.map(row));
    fill(
      range,
      `${format.count(offset)} to ${format.count(entries.at(-1).index)} of ${format.count(last + 1)}`,
    );
    earlier.disabled = offset === 0;
    later.disabled = offset + PAGE_SIZE > last;
  }

  async function open(index) {
    numberInput.value = chosen = Math.max(0, Math.min(last, Math.trunc(index) || 0));
    await showPage(pageOf(chosen));
    [...list.body.rows].forEach((element, i) => (element.ariaCurrent = entries[i].index === chosen));
    await viewer.show(chosen, 0);
    onChoose(chosen);
  }

  open(firstChoice);
  return card(
    "Episodes",
    h("div.controls", {}, viewer.controls, h("label", {}, "Go to", numberInput)),
    h(
      "div.browser",
      {},
      h("div.episode-list", {}, list.element, h("div.pager", {}, earlier, range, later)),
      viewer.element,
    ),
  );
}
