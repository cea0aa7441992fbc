// Start-up, and which page an address shows.

import { getJson } from "./api.js";
import { bufferPage } from "./pages/buffer.js";
import { datasetPage } from "./pages/dataset.js";
import { fill, h } from "./dom.js";
import { overviewPage } from "./pages/overview.js";
import { askForToken, forgetToken, hasToken } from "./token.js";
import { acceptDrops, chooseFile } from "./transfers/upload.js";
import { empty, failure, load } from "./widgets.js";

const NAMED_PAGE = /^#\/(datasets|buffers)\/([\w.-]+)(?:\?(.*))?$/;
const PAGES = { datasets: datasetPage, buffers: bufferPage };

const main = document.querySelector("main");
let leaving = null;

function showPage(server) {
  leaving?.abort();
  leaving = new AbortController();
  const [, kind, name, query] = location.hash.match(NAMED_PAGE) ?? [];
  const context = { name, query: new URLSearchParams(query), server, signal: leaving.signal };
  document.title = name ? `${name} · replayserve` : "replayserve";
  // Each page has its own element, so one that finishes loading late cannot cover the next.
  const page = h("div.stack");
  fill(main, page);
  load(page, async () => {
    try {
      return await (PAGES[kind] ?? overviewPage)(context);
    } catch (error) {
      if (error.status !== 404) throw error;
      return empty(`${name} is not on this server`, h("a", { href: "#/" }, "See what is"));
    }
  });
}

function offer(id, onclick) {
  Object.assign(document.getElementById(id), { hidden: false, onclick });
}

async function start() {
  const server = await getJson("dashboard.json");
  fill(document.getElementById("version"), server.version);
  if (server.needs_token) {
    if (!hasToken()) await askForToken();
    offer("forget-token", () => {
      forgetToken();
      location.reload();
    });
  }
  if (!server.read_only) {
    offer("upload", () => chooseFile(server));
    acceptDrops(server);
  }
  addEventListener("hashchange", () => {
    showPage(server);
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  });
  showPage(server);
}

start().catch((error) =>
  fill(
    main,
    failure(error, () => location.reload()),
  ),
);
