// Downloading a dataset in a chosen format. A plain link could carry no token and show no refusal.

import { serverUrl } from "../api.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { button, card, failure } from "../widgets.js";

const LOSSY_ADVICE = /\bSet lossy\b/;
const BLOB_LIFE_MS = 60_000;

/** `currentView()` gives the recipe of the episodes that the page has chosen, or null for all. */
export function exportCard(dataset, formats, currentView) {
  const status = h("div", { role: "status" });
  const buttons = formats.map((name) => button(name, () => download(name, false)));
  let running = null;

  async function download(name, lossy) {
    running?.abort();
    const controller = (running = new AbortController());
    const progress = h("span", {}, `The server is writing ${name}…`);
    fill(
      status,
      h(
        "div.notice",
        {},
        progress,
        button("Cancel", () => (controller.abort(), fill(status))),
      ),
    );
    try {
      // Not the page's signal: the download goes on while the viewer looks at something else.
      const view = currentView() && JSON.stringify(currentView());
      const response = await dataset.get("export", { format: name, lossy, view }, controller.signal);
      const total = format.bytes(Number(response.headers.get("content-length")));
      const blob = await receive(response, (bytes) =>
        fill(progress, `Received ${format.bytes(bytes)} of ${total}`),
      );
      const filename = response.headers.get("content-disposition").match(/filename="(.+)"/)[1];
      save(blob, filename);
      fill(status, h("p.notice", {}, `Downloaded ${filename} (${format.bytes(blob.size)}).`));
    } catch (error) {
      if (controller.signal.aborted) return;
      const notice = failure(error);
      if (!lossy && LOSSY_ADVICE.test(error.message)) {
        notice.classList.replace("bad", "warn");
        notice.append(button("Export anyway (lossy)", () => download(name, true)));
      }
      fill(status, notice);
    }
  }

  const command = `replayserve download ${dataset.info.name} ${dataset.info.name}.hdf5 --url ${serverUrl()}`;
  return card(
    "Export",
    null,
    h(
      "div.stack",
      {},
      h("div.controls", {}, buttons),
      status,
      h(
        "p.muted",
        {},
        "d4rl keeps everything. For gigabytes, use the command line, which writes straight to disk:",
      ),
      h("pre.wrapped", {}, command),
    ),
  );
}

function receive(response, onProgress) {
  let bytes = 0;
  const transform = (chunk, stream) => {
    onProgress((bytes += chunk.length));
    stream.enqueue(chunk);
  };
  return new Response(response.body.pipeThrough(new TransformStream({ transform }))).blob();
}

function save(blob, filename) {
  // With no type, a browser may guess one from the content and add its suffix to the name.
  const href = URL.createObjectURL(blob.slice(0, blob.size, "application/octet-stream"));
  h("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), BLOB_LIFE_MS);
}
