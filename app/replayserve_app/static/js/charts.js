// uPlot charts that follow their element's width and the colour scheme.

import { h } from "./dom.js";
import * as format from "./format.js";

export const SERIES_COLOURS = [
  "#5273ee",
  "#e8792b",
  "#1fa588",
  "#d9538f",
  "#9a6ae0",
  "#b89b12",
  "#2aa3d1",
  "#8a93a3",
];

const FONT = `11px ${getComputedStyle(document.body).fontFamily}`;
const CURSOR = { y: false, drag: { x: false }, points: { show: false } };
const WHOLE_STEPS = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((m) => m * 10 ** power)).flat();

const themed = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(name);

const plots = new Set();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
  plots.forEach((plot) => plot.redraw()),
);

function axis({ whole, ...options }) {
  return {
    font: FONT,
    stroke: themed("--muted"),
    grid: { stroke: themed("--line"), width: 1 },
    ticks: { show: false },
    values: (_, ticks) => ticks.map(format.short),
    ...(whole && { incrs: WHOLE_STEPS }),
    ...options,
  };
}

const xAxis = (options) => axis({ size: 24, space: 44, grid: { show: false }, ...options });
const yAxis = (options) => axis({ size: 48, space: 22, ...options });

/** uPlot's own choice for a line of zeros is 0 to 100. */
const valueRange = (_, low, high) => (low || high ? uPlot.rangeNum(low, high, 0.1, true) : [-1, 1]);

/** The plot is made once the element has a size, and destroyed when it leaves the page. */
function chart(label, options, data) {
  const host = h("div.chart", { role: "img", "aria-label": label });
  let plot = null;
  const fit = () => {
    const size = { width: host.clientWidth, height: host.clientHeight };
    if (!host.isConnected) {
      observer.disconnect();
      plots.delete(plot);
      plot?.destroy();
    } else if (plot) {
      if (size.width) plot.setSize(size);
    } else if (size.width) {
      plot = new uPlot(
        { ...size, padding: [8, 16, 0, 0], legend: { show: false }, cursor: CURSOR, ...options },
        data,
        host,
      );
      plots.add(plot);
    }
  };
  const observer = new ResizeObserver(fit);
  observer.observe(host);
  return host;
}

/**
 * Bars at `positions`, over the x `range`. `onHover` gets a bar's index, or null.
 * `onDrag`, if given, gets the two ends of a stretch that was dragged over, or null for one at the chart's edge.
 */
export function barChart({ label, positions, counts, range, wholeX, tickText, onHover, onDrag }) {
  const dragged = (plot) => {
    const { left, width } = plot.select;
    const at = (x) => (x < 1 || x > plot.over.clientWidth - 1 ? null : plot.posToVal(x, "x"));
    if (width > 0) onDrag(at(left), at(left + width));
    plot.setSelect({ width: 0 }, false);
  };
  const values = tickText && { values: (_, ticks) => ticks.map(tickText) };
  const options = {
    scales: { x: { time: false, range }, y: { range: (_, low, high) => [0, Math.max(high, 1) * 1.05] } },
    axes: [xAxis({ whole: wholeX, ...values }), yAxis({ whole: true })],
    series: [
      {},
      {
        fill: SERIES_COLOURS[0],
        width: 0,
        points: { show: false },
        paths: uPlot.paths.bars({ size: [0.86, 48] }),
      },
    ],
    hooks: { setCursor: [(plot) => onHover(plot.cursor.idx)], setSelect: [dragged] },
    cursor: { ...CURSOR, drag: { x: Boolean(onDrag), setScale: false, dist: 3 } },
  };
  return chart(label, options, [positions, counts]);
}

/** Lines over `steps`, with a marker that `mark(step)` moves. Null values leave gaps. */
export function lineChart({ label, steps, lines, whole, onHover, onPick }) {
  const marker = h("div.marker");
  const first = steps[0];
  const last = Math.max(steps.at(-1), first + 1);
  const line = (values, i) => ({
    stroke: SERIES_COLOURS[i],
    width: 1.5,
    points: { show: values.length < 30, size: 4, fill: SERIES_COLOURS[i] },
    ...(whole && { paths: uPlot.paths.stepped({ align: 1 }) }),
  });
  const ready = (plot) => {
    plot.over.append(marker);
    plot.over.addEventListener("pointerup", (event) => onPick(steps[plot.posToIdx(event.offsetX)]));
  };
  const options = {
    scales: { x: { time: false, range: [first, last] }, y: { range: valueRange } },
    axes: [xAxis({ whole: true }), yAxis({ whole })],
    series: [{}, ...lines.map(line)],
    hooks: { ready: [ready], setCursor: [(plot) => onHover(plot.cursor.idx)] },
  };
  const mark = (step) => (marker.style.left = `${(100 * (step - first)) / (last - first)}%`);
  return { element: chart(label, options, [steps, ...lines]), mark };
}
