// The text, cameras and plots of a player, and how they are arranged.

import { caption } from "./captions.js";
import { describeColumns, dimensionNames } from "../columns.js";
import { fill, h } from "../dom.js";
import { screen } from "./images.js";
import { layoutOf } from "./layouts.js";
import { plot } from "./plots.js";

const MAIN_OBSERVATIONS = 4;
const MAIN_TEXTS = 3;
const WIDEST_BESIDE_PLOTS = 1.4; // as an aspect: one camera of 4:3
const WIDE_ROW_BYTES = 1 << 10;

// The columns of each kind are fetched together, in pages of these sizes. A point cloud fits few steps into
// a page, so it is kept apart from the vectors, whose plots would be as short.
const PLOT_PAGES = { first: { steps: 5000, bytes: 2 << 20 } };
const KINDS = {
  picture: { first: { steps: 64, bytes: 256 << 10 }, later: { steps: 256, bytes: 12 << 20 } },
  text: { first: { steps: 256, bytes: Infinity } },
  vector: PLOT_PAGES,
  wide: PLOT_PAGES,
};

function kindOf(column) {
  if (column.isText) return "text";
  if (layoutOf(column)) return "picture";
  return column.rowBytes > WIDE_ROW_BYTES ? "wide" : "vector";
}

/** Robots have a dozen observations or more, which would push actions and rewards out of sight. */
function mainColumns(columns) {
  const observations = columns.filter((column) => column.isObservation);
  const main = new Set([
    ...columns
      .filter(({ isText, name }) => isText && !name.startsWith("episode_metadata/"))
      .slice(0, MAIN_TEXTS),
    ...observations.filter((column) => column.kind === "picture"),
    ...observations.filter((column) => column.kind !== "picture").slice(0, MAIN_OBSERVATIONS),
    ...columns.filter((column) => ["actions", "rewards"].includes(column.name)),
  ]);
  return columns.filter((column) => main.has(column));
}

/**
 * Gives an element, and `arrange(allColumns)`, which returns its parts. A part has `columns` that are fetched
 * together, the `sizes` of their pages, and `draw(page, step)`. `seek` is told of a click on a plot.
 *
 * A column keeps its view from one episode to the next, and with it the focus and the chosen dimensions.
 */
export function stage(info, seek) {
  const element = h("div.stage");
  const all = describeColumns(info)
    .map((column) => ({ ...column, kind: kindOf(column) }))
    .sort((a, b) => (b.name === "task") - (a.name === "task"));
  const views = new Map();
  let arranged = null;

  function viewOf(column) {
    const make = { text: caption, picture: screen }[column.kind];
    if (!views.has(column))
      views.set(column, make?.(column) ?? plot(column, dimensionNames(info, column), seek));
    return views.get(column);
  }

  function arrange(allColumns) {
    const shown = allColumns ? all : mainColumns(all);
    const ofKind = (...kinds) => shown.filter((column) => kinds.includes(column.kind));
    const elementsOf = (...kinds) => ofKind(...kinds).map((column) => viewOf(column).element);
    if (arranged !== allColumns) {
      const screens = ofKind("picture").map(viewOf);
      element.classList.toggle("beside", screens.length > 0 && aspectOf(screens) <= WIDEST_BESIDE_PLOTS);
      fill(
        element,
        h("div.texts", {}, elementsOf("text")),
        cameras(screens),
        h("div.plots", {}, elementsOf("vector", "wide")),
      );
      arranged = allColumns;
    }
    const parts = Object.entries(KINDS).map(([kind, sizes]) => part(ofKind(kind), sizes));
    return parts.filter(({ columns }) => columns.length);
  }

  /** Its views are stale until it has drawn them, since they may show another episode. */
  function part(columns, sizes) {
    const own = columns.map(viewOf);
    own.forEach((view) => view.element.classList.add("stale"));
    const draw = (page, step) =>
      own.forEach((view) => {
        view.draw(page, step);
        view.element.classList.toggle("stale", false);
      });
    return { columns, sizes, draw };
  }

  return { element, arrange };
}

const aspectOf = (screens) => screens.reduce((sum, { aspect }) => sum + aspect, 0);

/** Rows of screens that all have one height, at which the widest row fills the room. */
function cameras(screens) {
  const count =
    screens.length <= 3 ? Math.min(screens.length, 1) : Math.max(2, Math.ceil(screens.length / 4));
  const across = Math.ceil(screens.length / count);
  const rows = Array.from({ length: count }, (_, i) => screens.slice(i * across, (i + 1) * across));
  const row = (members) =>
    h(
      "div",
      {},
      members.map(({ element }) => element),
    );
  const element = h("div.screens", {}, rows.map(row));
  screens.forEach((each) => each.element.style.setProperty("--aspect", each.aspect));
  element.style.setProperty("--widest", Math.max(...rows.map(aspectOf)));
  element.style.setProperty("--gaps", across - 1);
  element.style.setProperty("--rows", count);
  return element;
}
