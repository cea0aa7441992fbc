// One export. The server writes the file and answers with a link, which the browser then downloads itself.

import { datasetPath, getJson } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { openNotice } from "./notices.js";
import { button } from "../widgets.js";

const LOSSY_ADVICE = / Set lossy\b.*/;

/** The notice of each export, by what it exports, so that a second click does not start it twice. */
const begun = new Map();

/** `shown` is the dataset's info as the page has it, and `view` a recipe or null. */
export function startExport(shown, formatName, view, opener) {
  const key = JSON.stringify([shown.name, shown.pin, formatName, view]);
  if (begun.get(key)?.isRunning) return begun.get(key).notice.focus();
  begun.get(key)?.notice.close();
  const notice = openNotice(`Export of ${shown.name}`, opener);
  const state = { notice, isRunning: false };
  begun.set(key, state);
  const path = datasetPath(shown.name);
  let isGrowthKnown = false;

  /** Aborting the request stops the server. The page's signal is not used, since this outlasts the page. */
  async function run(info, lossy) {
    const controller = new AbortController();
    const { signal } = controller;
    const writing = h("p", {}, `Writing ${view ? "a view of " : ""}${shown.name} as ${formatName}…`);
    const cancel = button("Cancel", () => (controller.abort(), notice.close()));
    notice.show("", [writing, h("progress", { "aria-label": "Export progress" })], cancel);
    state.isRunning = true;
    try {
      const latest = !isGrowthKnown && (await getJson(path, { signal }));
      if (latest && latest.pin !== shown.pin) {
        await getJson(path, { query: { fingerprint: shown.pin }, signal }); // refused unless it only grew
        return askAboutGrowth(latest, lossy);
      }
      const query = { format: formatName, lossy, view, fingerprint: info.pin };
      save(await getJson(`${path}/export-link`, { query, signal }));
    } catch (error) {
      if (signal.aborted) return;
      if (lossy || !LOSSY_ADVICE.test(error.message)) {
        return notice.end("bad", `${shown.name} was not exported: ${explain(error)}`);
      }
      notice.end("warn", error.message.replace(LOSSY_ADVICE, ""), offer("Export anyway (lossy)", info, true));
    } finally {
      state.isRunning = false;
    }
  }

  const offer = (label, info, lossy) => button(label, () => run(info, lossy));

  function askAboutGrowth(latest, lossy) {
    isGrowthKnown = true;
    const [before, now] = [shown, latest].map((info) => format.counted(info.total_episodes, "episode"));
    const advice = view ? " The view has none of the new ones. Reload the page to see them." : "";
    notice.end(
      "warn",
      `${shown.name} has grown from ${before} to ${now} since this page was loaded.${advice}`,
      !view && offer(`Export all ${now}`, latest, lossy),
      offer(view ? "Export the view as shown" : `Export the first ${before}`, shown, lossy),
    );
  }

  function save({ link, filename, nbytes, total_episodes: episodes, warnings }) {
    h("a", { href: link, download: filename }).click();
    const size = `${format.counted(episodes, "episode")}, ${format.bytes(nbytes)}`;
    notice.end(warnings.length ? "warn" : "", [
      h("p", {}, `${filename} (${size}) was handed to your browser's downloads.`),
      warnings.map(({ message }) => h("p", {}, message)),
    ]);
  }

  run(shown, false);
  notice.focus();
}

const explain = (error) =>
  error.problem?.code === "fingerprint_mismatch"
    ? "it was replaced since this page was loaded. Reload the page to see what it holds now."
    : error.message;
