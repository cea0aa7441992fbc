// The place on a dataset's page where one episode is shown.

import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { player } from "./player.js";
import { empty, failure, loading } from "../widgets.js";

const SETTLING_MS = 300; // browsers limit how often a page may change its address

/**
 * Gives an element, `controls` for its card's header, the current `step()`, and `show(index, step)`, which
 * resolves once that step is drawn or the reason for a failure is. `onStep(step)` is told where the user has left
 * the player.
 */
export function episodeViewer(dataset, onStep) {
  const element = h("div.viewer", { tabindex: -1 }, loading());
  const heading = h("h3.episode-title");
  const screen = player(dataset, onMove);
  let asked = null; // the episode that `show` was last given, and until it is open, the step to open it at
  let settling;
  dataset.signal.addEventListener("abort", () => clearTimeout(settling));

  const currentStep = () => (asked?.isOpen ? screen.step() : (asked?.step ?? 0));

  function onMove() {
    clearTimeout(settling);
    const step = screen.step();
    settling = setTimeout(() => onStep(step), SETTLING_MS);
  }

  async function show(index, given) {
    const step = Math.max(0, Math.trunc(given) || 0);
    if (index === asked?.index && step === currentStep()) return asked.opening;
    clearTimeout(settling);
    if (index === asked?.index) {
      asked.step = step;
      return asked.isOpen ? screen.seek(step) : asked.opening;
    }
    asked?.lookup.abort();
    screen.close();
    asked = { index, step, isOpen: false, lookup: new AbortController() };
    return (asked.opening = open(asked));
  }

  async function open(own) {
    const total = dataset.info.total_episodes;
    if (!Number.isInteger(own.index) || own.index < 0 || own.index >= total) return put(noSuchEpisode(total));
    const signal = AbortSignal.any([own.lookup.signal, dataset.signal]);
    // The last episode stays until the next is known, so that the page does not jump.
    element.ariaBusy = true;
    try {
      const [episode] = (await dataset.json("episodes", { offset: own.index, limit: 1 }, signal)).episodes;
      signal.throwIfAborted();
      fill(heading, `Episode ${episode.index} `, h("span.muted", {}, summary(episode)));
      put(heading, screen.element);
      own.isOpen = true;
      await screen.open(episode, own.step);
    } catch (error) {
      if (!signal.aborted) put(failure(error, () => (own.opening = open(own))));
    }
  }

  /** What is there already stays in place, and so keeps the focus. */
  function put(...children) {
    element.ariaBusy = false;
    if (element.firstChild === children[0]) return;
    const hadFocus = element.contains(document.activeElement);
    fill(element, children);
    if (hadFocus) element.focus({ preventScroll: true });
  }

  const allColumns = h("input", { type: "checkbox", onchange: () => screen.showAll(allColumns.checked) });
  const controls = h("label", {}, allColumns, `All ${Object.keys(dataset.info.columns).length} columns`);
  return { element, controls, show, step: currentStep };
}

function noSuchEpisode(total) {
  const range = total === 1 ? "only episode 0" : `episodes 0 to ${format.count(total - 1)}`;
  return empty("No such episode", `This dataset has ${range}.`);
}

function summary({ length, return: earned, terminated, truncated }) {
  const ending = [terminated && "terminated", truncated && "truncated"].filter(Boolean).join(" and ");
  return [format.counted(length, "step"), `return ${format.number(earned)}`, ending || "unfinished"].join(
    " · ",
  );
}
