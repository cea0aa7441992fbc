// Requests to the server.

import { decodeFrame } from "./frame.js";
import { askForToken, authorization } from "./token.js";

export const UNREACHABLE = "The server does not answer.";
const LONGEST_QUERY = 2000; // proxies refuse long addresses

/** An answer with a problem document. */
export class Refusal extends Error {
  constructor(status, body) {
    let problem = null;
    try {
      problem = JSON.parse(body);
    } catch {
      // A proxy's error page, which has only its status to tell.
    }
    super(problem?.detail ?? `The server answered with status ${status}.`);
    this.status = status;
    this.problem = problem;
    this.isTransient = [502, 503, 504].includes(status);
  }
}

export const serverUrl = () => new URL(".", location.href).href.replace(/\/$/, "");

export const datasetPath = (name) => `v1/datasets/${encodeURIComponent(name)}`;

/** Options that are null are left out, and an object, such as a view's recipe, goes as JSON. */
function encoded(query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const text = (value) => (value.constructor === Object ? JSON.stringify(value) : value);
  return String(new URLSearchParams(given.map(([name, value]) => [name, text(value)])));
}

export const address = (path, query) => (encoded(query) ? `${path}?${encoded(query)}` : path);

/** `json` is the body. A GET with a long query, such as a view of many episodes, goes as a POST. */
export async function request(path, { query, signal, method = "GET", json } = {}) {
  let [url, body, extra] = [address(path, query), JSON.stringify(json), {}];
  if (method === "GET" && url.length > LONGEST_QUERY) {
    [url, method, body, extra] = [path, "POST", encoded(query), { "X-HTTP-Method-Override": "GET" }];
  }
  for (;;) {
    const headers = { ...authorization(), ...extra };
    let response;
    try {
      response = await fetch(url, { method, headers, body, signal, cache: "no-store" });
    } catch (error) {
      throw error.name === "AbortError"
        ? error
        : Object.assign(new Error(UNREACHABLE), { isTransient: true });
    }
    if (response.ok) return response;
    if (response.status !== 401) throw new Refusal(response.status, await response.text());
    // Another request may have brought in a new token meanwhile.
    if (headers.Authorization === authorization().Authorization) await askForToken();
  }
}

export const getJson = async (path, options) => (await request(path, options)).json();

/** Reads from one dataset as it was when `info` was taken, so that the parts of a page agree. */
export function pinned(info, pageSignal) {
  const get = (path, query, signal = pageSignal) =>
    request(datasetPath(info.name) + (path && `/${path}`), {
      query: { ...query, fingerprint: info.pin },
      signal,
    });
  return {
    info,
    signal: pageSignal,
    events: new EventTarget(), // "viewchange" tells that other episodes were chosen
    get,
    json: async (...given) => (await get(...given)).json(),
    arrays: async (...given) => decodeFrame(await (await get(...given)).arrayBuffer()),
  };
}
