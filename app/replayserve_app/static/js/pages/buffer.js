// The page of one replay buffer. All of it follows the server, since a buffer can be made again under its name.

import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../poll.js";
import { fetchRates } from "../rates.js";
import { card, loading, pageTitle, pairs, rate, tiles } from "../widgets.js";
import { columnsCard, warningNotices } from "./details.js";
import { bufferLoop, snippetCard } from "./snippets.js";
import { lookUp, unavailablePage } from "./unavailable.js";

const SETTINGS = [
  "capacity",
  "n_streams",
  "complete_episodes_only",
  "autoreset",
  "alpha",
  "min_size",
  "samples_per_insert",
  "slack",
  "durable",
];

function figures(info, rates) {
  return tiles([
    ["Steps", format.count(info.size)],
    ...(info.complete_episodes_only ? [["Waiting", format.count(info.waiting)]] : []),
    ["Full", `${Math.floor((100 * info.size) / info.capacity)}%`],
    ["Ever added", format.count(info.total_added)],
    ["Size", format.bytes(info.nbytes)],
    ["Added/s", rate(format.rate(rates.added))],
    ["Batches/s", rate(format.rate(rates.batches))],
  ]);
}

const waitingNotice = ({ waiting }) =>
  waiting > 0 &&
  h("p.notice", {}, `${format.counted(waiting, "step")} can be drawn only once their episodes have ended.`);

function settingsCard(info) {
  return card(
    "Settings",
    null,
    pairs(SETTINGS.map((setting) => [setting, String(info[setting] ?? "not set")])),
  );
}

export function bufferPage({ name, signal }) {
  const [content, snippet] = [h("div.stack", {}, loading()), snippetCard()];
  snippet.element.hidden = true;
  poll(signal, async (signal) => {
    const [{ info, unavailable }, ratesOf] = await Promise.all([
      lookUp("buffers", name, signal),
      fetchRates(signal),
    ]);
    snippet.element.hidden = !info;
    if (!info) return patch(content, unavailablePage("Replay buffers", name, unavailable));
    snippet.show(bufferLoop(info));
    patch(
      content,
      pageTitle("Replay buffers", name, [info.alpha == null ? "uniform" : "prioritized", info.device]),
      figures(info, ratesOf("buffer", name)),
      h("div.stack", {}, waitingNotice(info), warningNotices(info.warnings)),
      h("div.halves", {}, settingsCard(info), columnsCard(info)),
    );
  });
  return h("div.stack", {}, content, snippet.element);
}
