// Live rates. The server measures them, so no answer depends on when the page last asked.

import { getJson } from "./api.js";

const NONE = { batches: 0, bytes: 0, added: 0 };

let rates = new Map();

export async function scrape(signal) {
  const listing = await getJson("v1/rates", { signal });
  rates = new Map(listing.rates.map((entry) => [`${entry.kind} ${entry.name}`, entry]));
}

/** Per second, as of the last scrape. `kind` is "dataset" or "buffer". */
export const ratesOf = (kind, name) => rates.get(`${kind} ${name}`) ?? NONE;
