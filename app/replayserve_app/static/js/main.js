// Start-up, and which page an address shows.

import { pageAt } from "./address.js";
import { getJson } from "./api.js";
import { fill } from "./dom.js";
import { bufferPage } from "./pages/buffer.js";
import { datasetPage } from "./pages/dataset.js";
import { overviewPage } from "./pages/overview.js";
import { firstAnswer } from "./poll.js";
import { askForToken, forgetToken, hasToken } from "./token.js";
import { acceptDrops, chooseFile } from "./transfers/upload.js";

const PAGES = { datasets: datasetPage, buffers: bufferPage };

const main = document.querySelector("main");
let leaving = null;

function showPage(server) {
  leaving?.abort();
  leaving = new AbortController();
  const { kind, name } = pageAt(location.href);
  document.title = name ? `${name} · replayserve` : "replayserve";
  fill(main, (PAGES[kind] ?? overviewPage)({ name, server, signal: leaving.signal }));
}

function offer(id, onclick) {
  Object.assign(document.getElementById(id), { hidden: false, onclick });
}

/** What the server can do, and whether this token `may_write`. */
async function describeServer(signal) {
  const server = await getJson("dashboard.json", { signal });
  if (server.needs_token && !hasToken()) await askForToken();
  return { ...server, ...(await getJson("v1/access", { signal })) };
}

const isSamePage = ({ oldURL, newURL }) =>
  oldURL && JSON.stringify(pageAt(oldURL)) === JSON.stringify(pageAt(newURL));

const server = await firstAnswer(describeServer);
fill(document.getElementById("version"), server.version);
if (server.needs_token) {
  offer("forget-token", () => {
    forgetToken();
    location.reload();
  });
}
if (server.may_write) {
  offer("upload", () => chooseFile(server));
  acceptDrops(server);
}

// A restart or another token may have changed what the page should offer.
for (const event of ["recovered", "tokenchange"]) {
  addEventListener(event, async () => {
    const now = await describeServer().catch(() => server);
    if (JSON.stringify(now) !== JSON.stringify(server)) location.reload();
  });
}

addEventListener("hashchange", (event) => {
  if (isSamePage(event)) return; // a page follows its own parameters
  showPage(server);
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
showPage(server);
