// Datasets and buffers that are missing, or stored but not served.

import { getJson } from "../api.js";
import { h } from "../dom.js";
import { empty, pageTitle } from "../widgets.js";

export const stateBadge = ({ state }) => h("span.badge.bad", {}, state.replaceAll("_", " "));

/**
 * Resolves to `{ info }`, to the listing's entry as `{ unavailable }`, or to `{}` if there is no such name.
 * `kind` is "datasets" or "buffers".
 */
export async function lookUp(kind, name, signal) {
  try {
    return { info: await getJson(`v1/${kind}/${name}`, { signal }) };
  } catch (error) {
    if (error.problem?.code === "not_found") return {};
    if (!error.problem || error.isTransient) throw error;
    const listing = await getJson(`v1/${kind}`, { signal });
    const entry = listing.unavailable.find((each) => each.name === name);
    return { unavailable: entry ?? { state: "not served", cause: error.message } };
  }
}

/** What a page shows if `lookUp` gave no info. `trouble` is the place for a failure of `action`. */
export function unavailablePage(heading, name, unavailable, action, trouble) {
  if (!unavailable) return empty(`${name} is not on this server`, h("a", { href: "#/" }, "See what is"));
  return [
    pageTitle(heading, name, [], [stateBadge(unavailable), action]),
    trouble,
    h("p.notice.bad", { role: "alert" }, unavailable.cause),
  ];
}
