// The front page: every dataset and buffer, with live rates.

import { getJson, serverUrl } from "../api.js";
import { fill, h, patch } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../poll.js";
import { fetchRates } from "../rates.js";
import { chooseFile } from "../transfers/upload.js";
import { button, card, empty, loading, rate, table } from "../widgets.js";
import { stateBadge } from "./unavailable.js";

const DATASET_COLUMNS = [
  ["Name", ".name"],
  ["Format", ".wide-only"],
  ["Episodes", ".number.wide-only"],
  ["Transitions", ".number.wide-only"],
  ["Size", ".number"],
  ["Device", ".wide-only"],
  ["Batches/s", ".number.live"],
  ["Sending", ".number.live.wide-only"],
];
const BUFFER_COLUMNS = [
  ["Name", ".name"],
  ["Steps"],
  ["Size", ".number.wide-only"],
  ["Device", ".wide-only"],
  ["Added/s", ".number.live"],
  ["Batches/s", ".number.live"],
  ["Sending", ".number.live.wide-only"],
];

const link = (kind, name) => h("a", { href: `#/${kind}s/${encodeURIComponent(name)}` }, name);

function nameCell(kind, { name, warnings }) {
  return [
    link(kind, name),
    " ",
    warnings.length > 0 && h("span.badge.warn", {}, format.counted(warnings.length, "warning")),
  ];
}

function datasetCells(info, rates) {
  return [
    nameCell("dataset", info),
    info.format,
    format.count(info.total_episodes),
    format.count(info.total_transitions),
    format.bytes(info.nbytes),
    h("span.badge", {}, info.device),
    rate(format.rate(rates.batches)),
    rate(format.byteRate(rates.bytes)),
  ];
}

function bufferCells(info, rates) {
  return [
    nameCell("buffer", info),
    [
      h("progress.wide-only", { max: info.capacity, value: info.size, "aria-label": "Fill" }),
      format.count(info.size),
      h("span.muted.wide-only", {}, ` / ${format.count(info.capacity)}`),
      info.waiting > 0 && h("div.muted", {}, `${format.count(info.waiting)} waiting`),
    ],
    format.bytes(info.nbytes),
    info.device && h("span.badge", {}, info.device),
    rate(format.rate(rates.added)),
    rate(format.rate(rates.batches)),
    rate(format.byteRate(rates.bytes)),
  ];
}

/** A table of what is served, and then what is stored but is not. It is null if there is neither. */
function listing(kind, columns, served, unavailable) {
  if (served.length + unavailable.length === 0) return null;
  const { element, body, row } = table(columns);
  fill(body, served.map(row));
  const notice = (entry) =>
    h("p.notice.bad", {}, h("span", {}, link(kind, entry.name), " ", stateBadge(entry), " ", entry.cause));
  return [served.length > 0 && element, unavailable.map(notice)];
}

export function overviewPage({ server, signal }) {
  const [datasets, buffers] = [h("div.stack", {}, loading()), h("div.stack", {}, loading())];
  const serveOne = server.may_write
    ? `replayserve upload FILE --url ${serverUrl()}`
    : "replayserve serve FILE";
  const createOne = 'client.create_buffer("online", 1_000_000)';
  poll(signal, async (signal) => {
    const [stored, live, ratesOf] = await Promise.all([
      getJson("v1/datasets", { signal }),
      getJson("v1/buffers", { signal }),
      fetchRates(signal),
    ]);
    const datasetRows = stored.datasets.map((info) => datasetCells(info, ratesOf("dataset", info.name)));
    const bufferRows = live.buffers.map((info) => bufferCells(info, ratesOf("buffer", info.name)));
    patch(
      datasets,
      listing("dataset", DATASET_COLUMNS, datasetRows, stored.unavailable) ??
        empty("No datasets yet", h("code", {}, serveOne)),
    );
    patch(
      buffers,
      listing("buffer", BUFFER_COLUMNS, bufferRows, live.unavailable) ??
        empty("No replay buffers", server.may_write && h("code", {}, createOne)),
    );
  });
  return h(
    "div.stack",
    {},
    h("h1.unseen", {}, "Datasets and replay buffers"),
    card("Datasets", null, datasets),
    card("Replay buffers", null, buffers),
    server.may_write &&
      h(
        "div.state.dropzone",
        {},
        h("strong", {}, "Drop a dataset anywhere on this page"),
        "HDF5, NPZ, CSV, Parquet or JSON Lines. Zip a dataset that is a folder.",
        button("Choose a file", () => chooseFile(server)),
      ),
  );
}
