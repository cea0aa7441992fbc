// Live rates. The server measures them, so no answer depends on when the page last asked.

import { getJson } from "./api.js";

const NONE = { batches: 0, bytes: 0, added: 0 };

/** Resolves to `ratesOf(kind, name, ...aliases)`, which gives rates per second. `kind` is "dataset" or "buffer". */
export async function fetchRates(signal) {
  const { rates } = await getJson("v1/rates", { signal });
  return (kind, ...names) => rates.find((entry) => entry.kind === kind && names.includes(entry.name)) ?? NONE;
}
