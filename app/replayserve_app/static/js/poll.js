// Keeping a page up to date, and showing when it is not.

import { UNREACHABLE } from "./api.js";
import { fill } from "./dom.js";
import * as format from "./format.js";
import { isAskingForToken } from "./token.js";

const INTERVAL_MS = 1500;
// A late answer makes the page stale, but is waited for a while longer, since the link may just be slow.
const LATE_MS = 3000;
const LOST_MS = 15_000;

const notice = document.getElementById("stale");

/**
 * Calls `update(signal)` until `signal` aborts. After each success, the window gets the event "answered",
 * and also "recovered" if the page was stale.
 */
export async function poll(signal, update) {
  while (!signal.aborted) {
    if (document.hidden) blankRates();
    else await attempt(signal, update);
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  }
}

/** Resolves to the first answer that `ask(signal)` gets. */
export function firstAnswer(ask) {
  const done = new AbortController();
  return new Promise((resolve) =>
    poll(done.signal, async (signal) => {
      resolve(await ask(signal));
      done.abort();
    }),
  );
}

async function attempt(signal, update) {
  const late = setTimeout(
    () => showStale(isAskingForToken() ? "The server wants a token." : UNREACHABLE),
    LATE_MS,
  );
  try {
    await update(AbortSignal.any([signal, AbortSignal.timeout(LOST_MS)]));
    if (!notice.hidden) dispatchEvent(new Event("recovered"));
    notice.hidden = true;
    dispatchEvent(new Event("answered"));
  } catch (error) {
    if (!signal.aborted) showStale(error.message);
  }
  clearTimeout(late);
}

function showStale(cause) {
  const text = `Not up to date, and trying again: ${cause}`;
  if (notice.textContent !== text) fill(notice, text);
  notice.hidden = false;
  blankRates();
}

const blankRates = () => document.querySelectorAll(".rate").forEach((rate) => fill(rate, format.rate(0)));
