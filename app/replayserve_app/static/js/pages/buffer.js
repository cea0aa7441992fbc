// The page of one replay buffer.

import { getJson } from "../api.js";
import { columnsCard } from "./details.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../poll.js";
import { ratesOf, scrape } from "../rates.js";
import { snippetCard } from "./snippets.js";
import { card, pageTitle, pairs, tiles } from "../widgets.js";

const SETTINGS = [
  "capacity",
  "n_streams",
  "complete_episodes_only",
  "alpha",
  "min_size",
  "samples_per_insert",
  "slack",
  "durable",
];

export async function bufferPage({ name, signal }) {
  const getInfo = () => getJson(`v1/buffers/${encodeURIComponent(name)}`, { signal });
  const info = await getInfo();
  const [figures, columns] = [h("div"), h("div")];
  let shownColumns;

  function show(now) {
    const rates = ratesOf("buffer", name);
    fill(
      figures,
      tiles([
        ["Steps", format.count(now.size)],
        ["Full", `${Math.floor((100 * now.size) / now.capacity)}%`],
        ["Ever added", format.count(now.total_added)],
        ["Size", format.bytes(now.nbytes)],
        ["Added/s", format.rate(rates.added)],
        ["Batches/s", format.rate(rates.batches)],
      ]),
    );
    if (shownColumns !== (shownColumns = JSON.stringify(now.columns))) fill(columns, columnsCard(now));
  }

  show(info);
  const staleness = poll(signal, async () => show((await Promise.all([getInfo(), scrape(signal)]))[0]));
  const settings = pairs(SETTINGS.map((setting) => [setting, String(info[setting] ?? "not set")]));
  return [
    pageTitle("Replay buffers", name, [info.alpha == null ? "uniform" : "prioritized", info.device]),
    staleness,
    figures,
    h("div.halves", {}, card("Settings", null, settings), columns),
    snippetCard("buffer", info),
  ];
}
