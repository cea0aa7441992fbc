// Showing one step of a text column.

import { fill, h } from "../dom.js";

/** Gives an element, and `draw(page, step)`. */
export function caption(column) {
  const text = h("p");
  let shown = null;
  return {
    element: h(
      `figure.text${column.name === "task" ? ".task" : ""}`,
      {},
      h("figcaption", {}, column.name),
      text,
    ),
    draw({ arrays, start }, step) {
      const string = arrays.get(column.field)[step - start];
      // Text that stays as it is can be selected while the episode plays.
      if (string !== shown) fill(text, (shown = string) || h("span.muted", {}, "empty"));
    },
  };
}
