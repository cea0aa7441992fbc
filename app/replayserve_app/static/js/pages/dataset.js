// The page of one dataset. It shows the content that it first found, and says so if that changes.

import { showAgain } from "../address.js";
import { datasetPath, pinned, request } from "../api.js";
import { curationOf } from "../curation/curation.js";
import { episodeBrowser } from "../curation/episodes.js";
import { viewStatistics } from "../curation/statistics.js";
import { foreignMarksNotice, viewCard } from "../curation/view-card.js";
import { fill, h, patch } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../poll.js";
import { fetchRates } from "../rates.js";
import { exportCard } from "../transfers/exports.js";
import { button, failure, loading, pageTitle, rate, tiles } from "../widgets.js";
import { attributesCard, warningNotices } from "./details.js";
import { datasetLoop, snippetCard } from "./snippets.js";
import { lookUp, unavailablePage } from "./unavailable.js";

export function datasetPage({ name, server, signal }) {
  const page = h("div.stack", {}, loading());
  const trouble = h("div");
  let update = null;
  poll(signal, async (pollSignal) => {
    const [found, ratesOf] = await Promise.all([
      lookUp("datasets", name, pollSignal),
      fetchRates(pollSignal),
    ]);
    if (found.info) update ??= showDataset(page, pinned(found.info, signal), server);
    if (update) return update(found, ratesOf("dataset", name, ...(found.info?.aliases ?? [])));
    const remove = server.may_write && deleteButton(name, "unavailable", trouble);
    patch(page, unavailablePage("Datasets", name, found.unavailable, remove, trouble));
  });
  return page;
}

/** Fills `page`, and gives a function that takes each result of `lookUp`, and the rates. */
function showDataset(page, dataset, server) {
  const { info } = dataset;
  const curation = curationOf(dataset);
  const [statistics, browser] = [viewStatistics(dataset, curation), episodeBrowser(dataset, curation)];
  const snippet = snippetCard();
  curation.follow(({ recipes }) => snippet.show(datasetLoop(info, recipes)));

  const [batchRate, byteRate] = [rate(), rate()];
  const [change, trouble] = [h("div"), h("div")];
  const remove = server.may_write && !info.read_only && deleteButton(info.name, info.pin, trouble);
  fill(
    page,
    pageTitle("Datasets", info.name, [info.format, info.device, info.read_only && "read-only"], remove),
    h("div.banners", {}, change, foreignMarksNotice(dataset, curation)),
    trouble,
    tiles([
      ["Episodes", statistics.episodes],
      ["Transitions", statistics.transitions],
      ["Actions", format.actions(info)],
      ["Size", format.bytes(info.nbytes)],
      ["Batches/s", batchRate],
      ["Sending", byteRate],
    ]),
    warningNotices(info.warnings, browser.linkTo),
    statistics.histograms,
    browser.element,
    h(
      "div.halves",
      {},
      viewCard(dataset, curation, server.may_write),
      exportCard(dataset, server.export_formats, () => curation.now().view),
    ),
    h("div.halves", {}, h("div.stack", {}, snippet.element, attributesCard(info)), statistics.columns),
  );

  return (found, rates) => {
    fill(batchRate, format.rate(rates.batches));
    fill(byteRate, format.byteRate(rates.bytes));
    patch(change, found.info?.pin !== info.pin && changeNotice(info, found));
  };
}

function changeNotice(shown, { info, unavailable }) {
  const what = info
    ? `has changed, and has ${format.counted(info.total_episodes, "episode")} now`
    : unavailable
      ? `cannot be served now (${unavailable.state.replaceAll("_", " ")})`
      : "has been deleted";
  const text = `${shown.name} ${what}. This page is out of date.`;
  return h("div.notice.warn", { role: "status" }, text, button("Show it as it is now", showAgain));
}

/** The server refuses unless the dataset still has this `fingerprint`. */
function deleteButton(name, fingerprint, trouble) {
  const remove = async () => {
    if (!confirm(`Delete ${name} (fingerprint ${fingerprint}) for good? Trainers that use it will stop.`))
      return;
    try {
      await request(datasetPath(name), { method: "DELETE", query: { fingerprint } });
      if (trouble.isConnected) location.hash = "#/"; // unless the user has gone elsewhere meanwhile
    } catch (error) {
      fill(trouble, failure(error));
    }
  };
  return button("Delete", remove, { class: "danger" });
}
