// The page of one dataset.

import { datasetPath, getJson, pinned, request } from "../api.js";
import { attributesCard, columnsCard, warningNotices } from "./details.js";
import { fill, h } from "../dom.js";
import { episodeBrowser } from "../curation/episodes.js";
import { exportCard } from "../transfers/exports.js";
import * as format from "../format.js";
import { histograms } from "../curation/histograms.js";
import { poll } from "../poll.js";
import { ratesOf, scrape } from "../rates.js";
import { snippetCard } from "./snippets.js";
import { button, failure, load, pageTitle, tiles } from "../widgets.js";

export async function datasetPage({ name, query, server, signal }) {
  const info = await getJson(datasetPath(name), { signal });
  const dataset = pinned(info, signal);

  // The first statistics of a large dataset take a while, and the rest of the page does not wait.
  const distributions = h("div.stack");
  const columns = h("div", {}, columnsCard(info));
  const summarise = async () => {
    const statistics = await dataset.json("stats");
    const known = new Set(info.warnings.map((warning) => warning.code));
    fill(columns, columnsCard(info, statistics));
    return [
      warningNotices(statistics.warnings.filter(({ code }) => !known.has(code))),
      histograms(info, statistics),
    ];
  };
  load(distributions, summarise, "Computing statistics");

  const [batchRate, byteRate] = [h("span", {}, format.rate(0)), h("span", {}, format.byteRate(0))];
  const staleness = poll(signal, async () => {
    await scrape(signal);
    const rates = ratesOf("dataset", name);
    fill(batchRate, format.rate(rates.batches));
    fill(byteRate, format.byteRate(rates.bytes));
  });

  const trouble = h("div");
  const remove = !info.read_only && !server.read_only && deleteButton(name, trouble);
  const remember = (episode) =>
    history.replaceState(null, "", `#/datasets/${name}${episode ? `?episode=${episode}` : ""}`);
  return [
    pageTitle("Datasets", name, [info.format, info.device, info.read_only && "read-only"], remove),
    staleness,
    trouble,
    tiles([
      ["Episodes", format.count(info.total_episodes)],
      ["Transitions", format.count(info.total_transitions)],
      ["Actions", format.actions(info)],
      ["Size", format.bytes(info.nbytes)],
      ["Batches/s", batchRate],
      ["Sending", byteRate],
    ]),
    warningNotices(info.warnings),
    distributions,
    episodeBrowser(dataset, Number(query.get("episode")), remember),
    h(
      "div.halves",
      {},
      snippetCard("dataset", info),
      exportCard(dataset, server.export_formats, () => null),
    ),
    h("div.halves", {}, columns, attributesCard(info)),
  ];
}

function deleteButton(name, trouble) {
  const remove = async () => {
    if (!confirm(`Delete ${name} for good? Trainers that use it will stop.`)) return;
    try {
      await request(datasetPath(name), { method: "DELETE" });
      location.hash = "#/";
    } catch (error) {
      fill(trouble, failure(error));
    }
  };
  return button("Delete", remove, { class: "danger" });
}
