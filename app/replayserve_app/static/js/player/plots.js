// An episode's numeric columns over time. A long episode is plotted a page of steps at a time.

import { SERIES_COLOURS, lineChart } from "../charts.js";
import { fetchSteps, stepsPerPage } from "../columns.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { select } from "../widgets.js";

const MOST_STEPS_PER_PAGE = 5000;
const LINES = SERIES_COLOURS.length;

/**
 * Gives an element, and `prepare(step)`, which resolves to a function that marks that step.
 * `firstLines` maps a column to the first dimension shown, and outlives the episode.
 */
export function plots(dataset, episode, columns, { signal, firstLines, seek }) {
  const element = h("div.plots");
  const size = stepsPerPage(columns, MOST_STEPS_PER_PAGE);
  let page = null;

  async function prepare(step) {
    const start = step - (step % size);
    if (page?.start === start) return () => page.marks.forEach((mark) => mark(step));
    const arrays = await fetchSteps(dataset, episode, columns, start, size, signal);
    return () => {
      const steps = Array.from({ length: Math.min(size, episode.length - start) }, (_, i) => start + i);
      const made = columns.map((column) => plot(column, arrays.get(column.field), steps, firstLines, seek));
      const part = `Steps ${format.count(start)} to ${format.count(steps.at(-1))}. Move the slider to see others.`;
      fill(
        element,
        size < episode.length && h("p.muted", {}, part),
        made.map(({ figure }) => figure),
      );
      page = { start, marks: made.map(({ mark }) => mark) };
      page.marks.forEach((mark) => mark(step));
    };
  }

  return { element, prepare };
}

function plot(column, values, steps, firstLines, seek) {
  const body = h("div");
  let current = steps[0];
  let update;

  function draw(first) {
    firstLines.set(column.name, first);
    const dimensions = Array.from({ length: Math.min(LINES, column.width - first) }, (_, i) => first + i);
    const lines = dimensions.map((dimension) =>
      steps
        .map((_, row) => values[row * column.width + dimension])
        .map((v) => (Number.isFinite(v) ? v : null)),
    );
    const readings = lines.map(() => h("span.reading"));
    const read = (row) => readings.forEach((reading, i) => fill(reading, format.number(lines[i][row])));
    const chart = lineChart({
      label: `${column.name} over time`,
      steps,
      lines,
      whole: column.isWhole,
      onHover: (row) => read(row ?? current - steps[0]),
      onPick: seek,
    });
    const key = (dimension, i) => {
      const swatch = h("i");
      swatch.style.background = SERIES_COLOURS[i];
      return h("span", {}, swatch, column.width > 1 && `[${dimension}]`, readings[i]);
    };
    fill(body, chart.element, h("div.legend", {}, dimensions.map(key)));
    update = () => {
      chart.mark(current);
      read(current - steps[0]);
    };
    update();
  }

  const first = firstLines.get(column.name) ?? 0;
  const groups = Array.from({ length: Math.ceil(column.width / LINES) }, (_, i) => [
    i * LINES,
    `${i * LINES} to ${Math.min((i + 1) * LINES, column.width) - 1}`,
  ]);
  const chooser = groups.length > 1 && select(`Dimensions of ${column.name}`, groups, first, draw);
  draw(first);
  return {
    figure: h("figure.plot", {}, h("figcaption", {}, column.name, chooser), body),
    mark(step) {
      current = step;
      update();
    },
  };
}
