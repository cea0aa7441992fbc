// The card from which a dataset, or the page's view of it, is exported.

import { serverUrl } from "../api.js";
import { fill, h } from "../dom.js";
import { startExport } from "./exporting.js";
import * as format from "../format.js";
import { button, card } from "../widgets.js";

const LONGEST_VIEW = 1000; // characters that are still reasonable to paste into a shell

/** `currentView()` gives the recipe of the episodes that the page has chosen, or null for all. */
export function exportCard(dataset, formats, currentView) {
  const { info } = dataset;
  const buttons = formats.map((name) =>
    button(name, (event) => startExport(info, name, currentView(), event.currentTarget)),
  );
  const [subject, commandLine] = [h("p"), h("div.stack")];

  function describe() {
    const view = currentView();
    const episodes = format.counted(info.total_episodes, "episode");
    fill(
      subject,
      view
        ? ["Exports ", h("strong", {}, "only the view"), " that is chosen on this page."]
        : ["Exports ", h("strong", {}, "the whole dataset"), `, ${episodes}.`],
      " d4rl keeps everything.",
    );
    fill(commandLine, commandFor(info, view && JSON.stringify(view)));
  }

  describe();
  dataset.events.addEventListener("viewchange", describe);
  return card("Export", null, h("div.stack", {}, subject, h("div.controls", {}, buttons), commandLine));
}

function commandFor({ name, pin }, view) {
  if (view?.length > LONGEST_VIEW) {
    return h("p.muted", {}, "This view is too long for a command line, unless you save it as a dataset.");
  }
  const words = [
    "replayserve download",
    name,
    `${name}.hdf5`,
    "--url",
    quoted(serverUrl()),
    "--fingerprint",
    pin,
  ];
  if (view) words.push("--view", quoted(view));
  return [h("p.muted", {}, "Or from a shell:"), h("pre.wrapped", {}, words.join(" "))];
}

/** One word for a POSIX shell. A view may quote tasks, which come from strangers' files. */
const quoted = (text) => (/^[\w.:/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
