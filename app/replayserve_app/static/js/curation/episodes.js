// The episode browser: filters and a list, beside the player of the open episode.

import { linkWith, replaceParameters } from "../address.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { episodeViewer } from "../player/viewer.js";
import { card, handledLink } from "../widgets.js";
import { filterControls } from "./filters.js";
import { episodeList } from "./list.js";

/** Gives an element, and `linkTo({ episode, step }, text)`, which makes a link that opens that step. */
export function episodeBrowser(dataset, curation) {
  let open = {}; // the episode and step that the viewer was last told of, or told of itself

  const viewer = episodeViewer(dataset, (step) => {
    open = { episode: open.episode, step };
    // A new sort or filter that is on its way is about to open another episode.
    list.inTurn(() => replaceParameters({ episode: open.episode, step: open.step || null }));
  });

  /** Other changes of the address leave the viewer alone, since it may be playing. No `episode` closes it. */
  async function show(episode, step, isByLink) {
    viewer.element.hidden = episode === undefined;
    if (Object.is(episode, open.episode) && step === open.step) return;
    open = { episode, step };
    numberInput.value = Number.isInteger(episode) ? episode : "";
    await viewer.show(episode, step);
    if (isByLink) reveal();
  }

  function reveal() {
    const { top } = viewer.element.getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2) viewer.element.scrollIntoView();
  }

  const onchange = () => numberInput.value && curation.choose({ episode: numberInput.value, step: null });
  const numberInput = h("input", { type: "number", min: 0, max: dataset.info.total_episodes - 1, onchange });
  const marks = h("span.muted", { role: "status" });
  curation.follow(({ episode, step, ticked, excluded }, isByLink) => {
    if (episode !== null) show(episode, step, isByLink);
    const counts = Object.entries({ ticked, excluded }).filter(([, numbers]) => numbers.length);
    fill(marks, counts.map(([mark, numbers]) => `${format.count(numbers.length)} ${mark}`).join(", "));
  });

  const filters = filterControls(dataset, curation);
  const list = episodeList(dataset, curation, (entries) => {
    const { episode, step } = curation.now();
    if (episode === null) show(entries[0]?.index, step, false);
    filters.offerTasks(entries.map(({ task }) => task));
  });

  const mark = (name) => () =>
    open.episode < dataset.info.total_episodes && curation.toggle(name, open.episode);
  const [next, previous] = [() => list.move(1), () => list.move(-1)];
  onKeys(window, { j: next, k: previous, t: mark("ticked"), x: mark("excluded") });
  onKeys(list.element, { ArrowDown: next, ArrowUp: previous });

  /** Keys wait their turn, or a mark that follows a move to the next page would hit the episode before. */
  function onKeys(target, actions) {
    function act(event) {
      const action = actions[event.key];
      const isTyping = event.target.closest("dialog, select, input:not([type=checkbox], [type=range])");
      if (!action || isTyping || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      const mayRepeat = [next, previous].includes(action) && list.element.ariaBusy !== "true";
      if (!event.repeat || mayRepeat) list.inTurn(action);
    }
    target.addEventListener("keydown", act, { signal: dataset.signal });
  }

  /** Going to the link's own address would drop what is chosen. */
  const linkTo = ({ episode, step }, text) =>
    handledLink(linkWith({ episode, step }, []), text, () => {
      curation.choose({ episode, step }, true);
      reveal();
    });

  const element = card(
    "Episodes",
    h("div.controls", {}, marks, viewer.controls, h("label", {}, "Go to", numberInput)),
    filters.element,
    h("div.browser", {}, list.element, viewer.element),
  );
  return { element, linkTo };
}
