// Showing one step of a text column.

import { fill, h } from "../dom.js";

/** Gives an element, and `draw(strings, row)` for a page of the column. */
export function caption(column) {
  const text = h("p");
  return {
    element: h("figure.text", {}, h("figcaption", {}, column.name), text),
    draw: (strings, row) => fill(text, strings[row] || h("span.muted", {}, "empty")),
  };
}
