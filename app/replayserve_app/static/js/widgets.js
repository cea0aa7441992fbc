// The small parts that pages share.

import { h } from "./dom.js";
import * as format from "./format.js";

export function card(title, actions, ...content) {
  return h("section.card", { "aria-label": title }, h("header", {}, h("h2", {}, title), actions), content);
}

export const loading = (text = "Loading") => h("p.state.loading", { role: "status" }, text);

export const empty = (title, ...advice) => h("div.state", {}, h("strong", {}, title), advice);

export const button = (label, onclick, properties) =>
  h("button", { type: "button", onclick, ...properties }, label);

/** A link that calls `follow` in place of going to `href`, unless it is opened in a new tab or window. */
export function handledLink(href, text, follow) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    follow();
  }
  return h("a", { href, onclick }, text);
}

/** If the server was only out of reach, `retry` is called as soon as it answers again. */
export function failure(error, retry) {
  if (retry && error.problem?.code === "fingerprint_mismatch") return empty("The dataset has been replaced");
  const message = h("span", {}, error.message);
  const notice = h("div.notice.bad", { role: "alert" }, message, retry && button("Try again", retry));
  if (retry && error.isTransient)
    addEventListener("answered", () => notice.isConnected && retry(), { once: true });
  return notice;
}

/** A figure that holds only for the moment, and that a stale page blanks. */
export const rate = (text = format.rate(0)) => h("span.rate", {}, text);

export function tiles(entries) {
  const tile = ([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value));
  return h("dl.tiles", {}, entries.map(tile));
}

export function pairs(entries) {
  return h(
    "dl.pairs",
    {},
    entries.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** `columns` are [heading, classes]. Gives the table, its body, and a maker of rows for it. */
export function table(columns) {
  const headings = columns.map(([heading, classes = ""]) => h(`th${classes}`, { scope: "col" }, heading));
  const body = h("tbody");
  const row = (cells) =>
    h(
      "tr",
      {},
      cells.map((cell, i) => h(`td${columns[i][1] ?? ""}`, {}, cell)),
    );
  return {
    element: h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, headings)), body)),
    body,
    row,
  };
}

/** `options` are [value, text]. */
export function select(label, options, chosen, onchange) {
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onchange(Number(event.target.value)) },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

export function pageTitle(kind, name, badges, action) {
  return h(
    "div.page-title",
    {},
    h("a.muted", { href: "#/" }, `${kind} /`),
    h("h1", {}, name),
    badges.filter(Boolean).map((text) => h("span.badge", {}, text)),
    action,
  );
}
