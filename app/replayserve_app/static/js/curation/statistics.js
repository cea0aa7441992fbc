// The counts, histograms and ranges of the view, which follow what is chosen.

import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { columnsCard } from "../pages/details.js";
import { following } from "../following.js";
import { empty, loading } from "../widgets.js";
import { histograms } from "./histograms.js";

export function viewStatistics(dataset, curation) {
  const { info } = dataset;
  const [episodes, transitions] = [h("span"), h("span")];
  const plots = h("div.distributions", {}, loading("Computing statistics"));
  const columns = h("div", {}, columnsCard(info));

  function showCounts(counts) {
    const share = (key) => [
      format.count(counts[key]),
      counts !== info && [" ", h("small.muted", {}, `of ${format.count(info[key])}`)],
    ];
    fill(episodes, share("total_episodes"));
    fill(transitions, share("total_transitions"));
  }

  const drawHistograms = histograms(info, curation.relist);
  const showPlots = following(plots, dataset.signal, async (view, signal) => {
    showCounts({}); // until they are known, which after a failure they are not
    const counts = view ? await dataset.json("", { view }, signal).catch(unlessEmpty) : info;
    showCounts(counts ?? { total_episodes: 0, total_transitions: 0 });
    if (!counts) return empty("The view has no episodes");
    return drawHistograms(await dataset.json("stats", { view, columns: "actions,rewards" }, signal));
  });

  // Reading every observation takes far longer, so it begins only when the histograms are there.
  let plotting;
  const showColumns = following(columns, dataset.signal, async (view, signal) => {
    await plotting;
    return columnsCard(info, await dataset.json("stats", { view }, signal).catch(unlessEmpty));
  });

  curation.follow(({ view }) => {
    plotting = showPlots(view);
    showColumns(view);
  });
  return { episodes, transitions, histograms: plots, columns };
}

/** For `catch`: gives null if the server refused a view because it has no episodes. */
export function unlessEmpty(error) {
  if (!error.message.startsWith("the view is empty")) throw error;
  return null;
}
