// A numeric column over time. A long episode is plotted a page of steps at a time.

import { SERIES_COLOURS, lineChart } from "../charts.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { select } from "../widgets.js";

const LINES = SERIES_COLOURS.length;
const LONGEST_LABEL = 28;

/** Gives an element, and `draw(page, step)`. `names` are those of the dimensions, or null. */
export function plot(column, names, seek) {
  const [body, note] = [h("div"), h("span.note")];
  const labelOf = (dimension) => names?.[dimension] ?? placeIn(column, dimension);
  let first = 0;
  let page, current, mark;

  function drawLines() {
    const { start, stop } = page;
    const values = page.arrays.get(column.field);
    const steps = Array.from({ length: stop - start }, (_, row) => start + row);
    const dimensions = Array.from({ length: Math.min(LINES, column.width - first) }, (_, i) => first + i);
    const lines = dimensions.map((dimension) =>
      steps
        .map((_, row) => values[row * column.width + dimension])
        .map((v) => (Number.isFinite(v) ? v : null)),
    );
    const readings = lines.map(() => new Text());
    let hovered = null;
    const read = () =>
      readings.forEach((reading, i) => (reading.data = format.number(lines[i][hovered ?? current - start])));
    const chart = lineChart({
      label: `${column.name} over time`,
      steps,
      lines,
      whole: column.isWhole,
      onHover(row) {
        hovered = row;
        read();
      },
      onPick: seek,
    });
    fill(body, chart.element, legend(dimensions.map(labelOf), readings));
    mark = () => {
      chart.mark(current);
      read();
    };
    mark();
  }

  function draw(given, step) {
    current = step;
    if (given === page) return mark();
    const { episode, start, stop } = (page = given);
    fill(note, stop - start < episode.length && `steps ${format.count(start)} to ${format.count(stop - 1)}`);
    drawLines();
  }

  const groups = Array.from({ length: Math.ceil(column.width / LINES) }, (_, i) => {
    const [from, to] = [i * LINES, Math.min((i + 1) * LINES, column.width) - 1];
    const ends = [...new Set([from, to])].map((dimension) => names?.[dimension] ?? dimension);
    return [from, ends.join(" to ")];
  });
  const choose = (chosen) => {
    first = chosen;
    if (page) drawLines();
  };
  const chooser = groups.length > 1 && select(`Dimensions of ${column.name}`, groups, first, choose);
  return { element: h("figure.plot", {}, h("figcaption", {}, column.name, note, chooser), body), draw };
}

/** A value's index on each axis of a row. */
function placeIn({ shape, width }, dimension) {
  if (width === 1) return "";
  return `[${shape.map((size) => Math.floor(dimension / (width /= size)) % size).join(",")}]`;
}

function legend(labels, readings) {
  const key = (label, i) => {
    const swatch = h("i");
    swatch.style.background = SERIES_COLOURS[i];
    const name = label && h("span.dimension", { title: label }, label);
    return h("span", {}, swatch, name, h("span.reading", {}, readings[i]));
  };
  const element = h("div.legend", {}, labels.map(key));
  const longest = Math.max(...labels.map((label) => label.length));
  element.style.setProperty("--letters", Math.min(longest, LONGEST_LABEL));
  return element;
}
