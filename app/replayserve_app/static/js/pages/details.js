// What is known about a dataset or buffer in words and tables: warnings, columns and attributes.

import { describeColumns } from "../columns.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { card, empty, pairs, table } from "../widgets.js";

/** `linkTo(place, text)` makes the link of a row whose episode and step are known. */
export function warningNotices(warnings, linkTo) {
  return warnings.map(({ code, count, message, rows = [], places }) => {
    const row = (number, i) => {
      const place = places?.[i];
      const where = place && [
        " ",
        h("span.place", {}, "(", linkTo(place, `episode ${place.episode}, step ${place.step}`), ")"),
      ];
      return [i ? ", " : " First at ", String(number), where];
    };
    const heading = h("strong", {}, `${code} × ${format.count(count)}:`);
    return h(
      "p.notice.warn",
      {},
      h("span", {}, heading, " ", message, rows.map(row), rows.length > 0 && "."),
    );
  });
}

/** The statistics of observations nest like them, and those of further columns go by their whole names. */
function summaryOf(column, statistics) {
  if (Object.hasOwn(statistics.columns, column.name)) return statistics.columns[column.name];
  const [root, ...path] = column.name.split("/");
  const top = new Map([
    ["observations", "observation"],
    ["actions", "action"],
    ["rewards", "reward"],
  ]).get(root);
  return path.reduce((branch, key) => branch?.[key], statistics[top]);
}

function extreme(values, pick) {
  const finite = [values].flat(Infinity).filter(Number.isFinite);
  return finite.length ? finite.reduce((best, value) => pick(best, value)) : null;
}

/** `statistics`, if given, adds each column's range. */
export function columnsCard(info, statistics) {
  const ranges = statistics
    ? [
        ["Min", ".number"],
        ["Max", ".number"],
      ]
    : [];
  const { element, body, row } = table([["Name", ".name"], ["Type"], ["Shape"], ...ranges]);
  const range = (summary) =>
    [extreme(summary?.min, Math.min), extreme(summary?.max, Math.max)].map(format.number);
  const rows = describeColumns(info).map((column) =>
    row([
      column.name,
      column.codec ? `${column.dtype} (${column.codec})` : column.dtype,
      format.shape(column.shape),
      ...(statistics ? range(summaryOf(column, statistics)) : []),
    ]),
  );
  fill(body, rows);
  if (!rows.length) return card("Columns", null, empty("No columns yet", "The first add fixes them."));
  const isNew = ({ code }) => !info.warnings.some((known) => known.code === code);
  return card(
    "Columns",
    null,
    h("div.stack", {}, element, warningNotices(statistics?.warnings.filter(isNew) ?? [])),
  );
}

/** Pairs that say where each member of dict or tuple actions lies in the joined vector. */
function actionParts(info) {
  return Object.entries(info.action_parts).map(([name, [start, stop]]) => [
    `action part ${name}`,
    `actions[${start}:${stop}]`,
  ]);
}

export function attributesCard(info) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const own = Object.entries(info.attributes).map(([name, value]) => [name, text(value)]);
  const splits = Object.entries(info.splits).map(([name, size]) => [
    `split ${name}`,
    format.counted(size, "episode"),
  ]);
  const storage = info.image_storage ? [["image storage", info.image_storage]] : [];
  return card(
    "Attributes",
    null,
    pairs([
      ...own,
      ...splits,
      ...actionParts(info),
      ...storage,
      ["fingerprint", h("code", {}, info.fingerprint)],
    ]),
  );
}
