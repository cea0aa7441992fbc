// The address: which page is shown and, after "?", everything that was chosen on it.

const NAMED_PAGE = /^#\/(datasets|buffers)\/([\w.-]+)(?:\?|$)/;

/** `kind` is "datasets" or "buffers". Both it and `name` are undefined for the front page. */
export function pageAt(url) {
  const [, kind, name] = new URL(url).hash.match(NAMED_PAGE) ?? [];
  return { kind, name };
}

export const parameters = () => new URLSearchParams(location.hash.replace(/^[^?]*/, ""));

/** A link to the page that is shown. A parameter that is null is left out. */
export function linkWith(changes, kept = parameters()) {
  const given = Object.entries({ ...Object.fromEntries(kept), ...changes }).filter(
    ([, value]) => value != null,
  );
  const query = String(new URLSearchParams(given)).replaceAll("%2C", ",");
  return location.hash.replace(/\?.*/, "") + (query && `?${query}`);
}

/** Changes parameters, as a step that Back retraces. The page is not told. */
export function pushParameters(changes) {
  if (linkWith(changes) !== location.hash) history.pushState(null, "", linkWith(changes));
}

export const replaceParameters = (changes) => history.replaceState(null, "", linkWith(changes));

/** Builds the page anew, from what the server has now. */
export const showAgain = () => dispatchEvent(new HashChangeEvent("hashchange"));
