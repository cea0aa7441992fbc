// The place on a dataset's page where one episode is shown.

import { fill, h } from "../dom.js";
import { failure, loading } from "../widgets.js";
import { defaultChoices, player } from "./player.js";

/**
 * Gives an element, `controls` for its card's header, and `show(index, step)`, which resolves once that
 * step is drawn or the reason for a failure is. `onStep(step)` is told where the user has moved the player.
 */
export function episodeViewer(dataset, onStep) {
  const element = h("div.viewer", {}, loading());
  const choices = defaultChoices();
  let shown, opening;
  const allColumns = h("input", {
    type: "checkbox",
    onchange() {
      choices.allColumns = allColumns.checked;
      show(shown, 0);
    },
  });

  async function show(index, step) {
    shown = index;
    opening?.abort();
    opening = new AbortController();
    const signal = AbortSignal.any([opening.signal, dataset.signal]);
    // The last episode stays until the next is drawn, so that the page does not jump.
    element.ariaBusy = true;
    try {
      const [episode] = (await dataset.json("episodes", { offset: index, limit: 1 }, signal)).episodes;
      const elements = await player(dataset, episode, choices, signal);
      signal.throwIfAborted();
      fill(element, elements);
    } catch (error) {
      if (signal.aborted) return;
      fill(
        element,
        failure(error, () => show(index, step)),
      );
    }
    element.ariaBusy = false;
  }

  const controls = h("label", {}, allColumns, `All ${Object.keys(dataset.info.columns).length} columns`);
  return { element, controls, show };
}
