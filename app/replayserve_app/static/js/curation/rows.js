// The table of one page of episodes, with their marks.

import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { button, table } from "../widgets.js";

/** Gives an element, and `show(entries, open)`, where `open` is the number of the episode to highlight. */
export function episodeRows(info, curation) {
  const hasTasks = info.columns.task?.dtype === "str";
  const headings = { Episode: [null], Steps: ["-length", "length"], Return: ["-return", "return"] };
  const sorter = (label) => {
    const [first, second = first] = headings[label];
    const onclick = () => curation.relist({ sort: curation.now().sort === first ? second : first });
    return button(label, onclick, { class: "plain sorter" });
  };
  const list = table([
    [h("span.unseen", {}, "Ticked"), ".mark"],
    [sorter("Episode")],
    [sorter("Steps"), ".number"],
    [sorter("Return"), ".number"],
    ["End", ".ending"],
    ...(hasTasks ? [["Task", ".task"]] : []),
    [h("span.unseen", {}, "Excluded"), ".mark"],
  ]);
  let rows = [];

  function row(entry) {
    const { index } = entry;
    const marker = (mark, verb) => ({
      "aria-label": `${verb} episode ${index}`,
      title: `${verb} episode ${index}`,
      onclick(event) {
        event.stopPropagation();
        curation.toggle(mark, index);
        if (event.detail) event.target.blur(); // after a click, Space is meant for the player
      },
    });
    const tick = h("input", { type: "checkbox", ...marker("ticked", "Tick") });
    const exclude = h("button.plain.exclude", { type: "button", ...marker("excluded", "Exclude") }, "✕");
    const name = h("button.plain", { type: "button", "aria-label": `Episode ${index}` }, String(index));
    const element = list.row([
      tick,
      name,
      format.count(entry.length),
      h("span", { title: entry.return }, format.precise(entry.return)),
      format.ending(entry),
      ...(hasTasks ? [h("span", { title: entry.task }, entry.task)] : []),
      exclude,
    ]);
    element.addEventListener("click", () => {
      name.focus({ preventScroll: true });
      curation.choose({ episode: index, step: null });
    });
    return { index, element, name, tick, exclude };
  }

  function showChoices({ ticked, excluded, sort }) {
    for (const { index, element, tick, exclude } of rows) {
      tick.checked = ticked.includes(index);
      exclude.ariaPressed = element.classList.toggle("excluded", excluded.includes(index));
    }
    for (const { textContent, parentElement } of list.element.querySelectorAll(".sorter")) {
      const direction = sort?.startsWith("-") ? "descending" : "ascending";
      parentElement.ariaSort = headings[textContent].includes(sort) ? direction : null;
    }
  }

  curation.follow(showChoices);
  return {
    element: list.element,
    show(entries, open) {
      const hadFocus = list.body.contains(document.activeElement);
      if (entries.map(({ index }) => index).join() !== rows.map(({ index }) => index).join()) {
        rows = entries.map(row);
        fill(
          list.body,
          rows.map(({ element }) => element),
        );
        showChoices(curation.now());
      }
      for (const { index, element, name } of rows) {
        const isNewlyOpen = index === open && element.ariaCurrent !== "true";
        element.ariaCurrent = name.ariaCurrent = index === open;
        if (isNewlyOpen && hadFocus) name.focus({ preventScroll: true });
      }
    },
  };
}
