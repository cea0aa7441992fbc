// The front page: every dataset and buffer, with live rates.

import { getJson, serverUrl } from "../api.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../poll.js";
import { ratesOf, scrape } from "../rates.js";
import { chooseFile } from "../transfers/upload.js";
import { button, card, empty, loading, table } from "../widgets.js";

const DATASET_COLUMNS = [
  ["Name", ".name"],
  ["Format", ".wide-only"],
  ["Episodes", ".number.wide-only"],
  ["Transitions", ".number.wide-only"],
  ["Size", ".number"],
  ["Device"],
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

function datasetCells(info) {
  const rates = ratesOf("dataset", info.name);
  const warnings =
    info.warnings.length > 0 && h("span.badge.warn", {}, format.counted(info.warnings.length, "warning"));
  return [
    [link("dataset", info.name), " ", warnings],
    info.format,
    format.count(info.total_episodes),
    format.count(info.total_transitions),
    format.bytes(info.nbytes),
    h("span.badge", {}, info.device),
    format.rate(rates.batches),
    format.byteRate(rates.bytes),
  ];
}

function bufferCells(info) {
  const rates = ratesOf("buffer", info.name);
  const meter = h("progress.wide-only", { max: info.capacity, value: info.size, "aria-label": "Fill" });
  return [
    link("buffer", info.name),
    [meter, format.count(info.size), h("span.muted.wide-only", {}, ` / ${format.count(info.capacity)}`)],
    format.bytes(info.nbytes),
    info.device && h("span.badge", {}, info.device),
    format.rate(rates.added),
    format.rate(rates.batches),
    format.byteRate(rates.bytes),
  ];
}

/** A table that changes only the cells that differ, so that focus and selections survive an update. */
function liveTable(columns, cellsOf, whenEmpty) {
  const { element, body, row } = table(columns);
  const holder = h("div", {}, loading());
  let shownNames;
  const show = (infos) => {
    const rows = infos.map((info) => row(cellsOf(info)));
    const names = infos.map((info) => info.name).join(" ");
    if (names !== shownNames) {
      shownNames = names;
      fill(body, rows);
      fill(holder, rows.length ? element : whenEmpty);
      return;
    }
    const cells = body.querySelectorAll("td");
    rows
      .flatMap((fresh) => [...fresh.cells])
      .forEach((cell, i) => cell.isEqualNode(cells[i]) || cells[i].replaceWith(cell));
  };
  return { holder, show };
}

export function overviewPage({ server, signal }) {
  const serveOne = h(
    "code",
    {},
    server.read_only ? "replayserve serve FILE" : `replayserve upload FILE --url ${serverUrl()}`,
  );
  const datasets = liveTable(DATASET_COLUMNS, datasetCells, empty("No datasets yet", serveOne));
  const createOne = h("code", {}, 'client.create_buffer("online", 1_000_000)');
  const buffers = liveTable(
    BUFFER_COLUMNS,
    bufferCells,
    empty("No replay buffers", !server.read_only && createOne),
  );
  const staleness = poll(signal, async () => {
    const lists = await Promise.all([
      getJson("v1/datasets", { signal }),
      getJson("v1/buffers", { signal }),
      scrape(signal),
    ]);
    datasets.show(lists[0].datasets);
    buffers.show(lists[1].buffers);
  });
  return [
    h("h1.unseen", {}, "Datasets and replay buffers"),
    staleness,
    card("Datasets", null, datasets.holder),
    card("Replay buffers", null, buffers.holder),
    !server.read_only &&
      h(
        "div.state.dropzone",
        {},
        h("strong", {}, "Drop a dataset anywhere on this page"),
        "HDF5, NPZ or CSV. Zip a dataset that is a folder.",
        button("Choose a file", () => chooseFile(server)),
      ),
  ];
}
