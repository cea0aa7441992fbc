// The distributions of a dataset's returns, lengths, rewards and actions.

import { barChart } from "../charts.js";
import { dimensionNames } from "../columns.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { card, empty, select } from "../widgets.js";

/**
 * Gives a function from statistics to an element. `onReturns` gets `min_return`, `max_return` or both, when a
 * stretch of returns is dragged over.
 */
export function histograms(info, onReturns) {
  const chosen = { dimension: 0 }; // of the actions, which outlasts a change of the view
  return (statistics) =>
    h(
      "div.histograms",
      {},
      returnsCard(statistics.return, onReturns),
      card("Lengths", null, histogram("Lengths", statistics.length, "episode")),
      card("Rewards", null, histogram("Rewards", statistics.reward, "step")),
      actionCard(info, statistics.action, chosen),
    );
}

function returnsCard(summary, onReturns) {
  const { min, max } = summary;
  const onDrag = (low, high) => {
    // A pixel is about a hundredth of the spread, so further digits would mean nothing.
    const digits = Math.min(Math.max(2 - Math.floor(Math.log10(max - min)), 0), 100);
    const bound = (key, value) => value !== null && { [key]: Number(value.toFixed(digits)) };
    onReturns({ ...bound("min_return", low), ...bound("max_return", high) });
  };
  const chart = histogram("Returns", summary, "episode", { onDrag: min < max && onDrag });
  return card("Returns", min < max && h("small.muted", {}, "drag to filter"), chart);
}

function actionCard(info, action, chosen) {
  // One discrete column has one [counts, values]; anything else has a list of them.
  const all = Array.isArray(action.histogram[0]?.[0]) ? action.histogram : [action.histogram];
  const body = h("div");
  const show = (dimension) => {
    chosen.dimension = dimension;
    const at = (name) => [name, [action[name]].flat(Infinity)[dimension]];
    const summary = {
      ...Object.fromEntries(["mean", "std", "min", "max"].map(at)),
      histogram: all[dimension],
    };
    fill(body, histogram("Actions", summary, "step", { discrete: info.discrete_action }));
  };
  show(chosen.dimension);
  const names = dimensionNames(info, "actions");
  const dimensions = all.map((_, i) => [i, names?.[i] ?? `dimension ${i}`]);
  return card(
    "Actions",
    all.length > 1 && select("Action dimension", dimensions, chosen.dimension, show),
    body,
  );
}

function histogram(title, summary, noun, { discrete, onDrag } = {}) {
  if (summary.min == null) return empty("No finite values");
  const [counts, marks] = summary.histogram;
  const bars = discrete ? valueBars(marks) : summary.min === summary.max ? null : binBars(marks);
  // One value would otherwise be a sliver among 19 empty bins.
  const shown = bars ? { ...bars, counts } : { ...valueBars([summary.min]), counts: [Math.max(...counts)] };

  const spread = discrete
    ? `${format.count(counts.filter(Boolean).length)} in use`
    : `mean ${format.number(summary.mean)} ± ${format.number(summary.std)}`;
  const [low, high] = [summary.min, summary.max].map(format.number);
  const extent = summary.min === summary.max ? `always ${low}` : `${low} to ${high}`;
  const caption = h("p.caption");
  const onHover = (bar) => {
    const parts =
      bar == null ? [spread, extent] : [format.counted(shown.counts[bar], noun), shown.describe(bar)];
    fill(
      caption,
      parts.map((text) => h("span", {}, text)),
    );
  };
  onHover(null);
  return [
    barChart({ ...shown, label: `Histogram of ${title.toLowerCase()}: ${extent}`, onHover, onDrag }),
    caption,
  ];
}

function binBars(edges) {
  return {
    positions: edges.slice(1).map((edge, i) => edge / 2 + edges[i] / 2),
    range: [edges[0], edges.at(-1)],
    describe: (bar) => `${format.number(edges[bar])} to ${format.number(edges[bar + 1])}`,
  };
}

function valueBars(values) {
  return {
    positions: values.map((_, i) => i),
    range: [-0.6, values.length - 0.4],
    wholeX: true,
    tickText: (tick) => (values[tick] == null ? "" : format.short(values[tick])),
    describe: (bar) => `at ${format.number(values[bar])}`,
  };
}
