// Many columns in few words: runs of numbered names, and patterns for the option `columns`.

const LEAST_RUN = 9;

/** Lists of names: one for each long run such as `state_0` to `state_375`, and one for each other name. */
export function inRuns(names) {
  const stemOf = (name) =>
    name
      .match(/^(.*?)\d+(\]?)$/s)
      ?.slice(1)
      .join("\0");
  const numbered = new Map();
  for (const name of names) {
    const stem = stemOf(name);
    if (stem !== undefined) (numbered.get(stem) ?? numbered.set(stem, []).get(stem)).push(name);
  }
  return names.flatMap((name) => {
    const run = numbered.get(stemOf(name)) ?? [];
    if (run.length < LEAST_RUN) return [[name]];
    return run[0] === name ? [run.toSorted((a, b) => numberOf(a) - numberOf(b))] : [];
  });
}

const numberOf = (name) => Number(name.match(/(\d+)\]?$/)[1]);

export const runLabel = (run) => (run.length > 1 ? `${run[0]} … ${run.at(-1)}` : run[0]);

/**
 * Patterns that stand for just the `chosen` of `all` names, in their order. The option goes into an address,
 * where hundreds of names do not fit, so neighbours share a pattern such as `state_3[0123][0123456789]`.
 */
export function patternsFor(chosen, all) {
  let globs = chosen.map((name) => ({ names: [name], places: [...name] }));
  for (let back = 1; back <= 5 && chosen.length >= LEAST_RUN; back++) globs = merged(globs, back);
  // The server takes a pattern for a name or a group if it can, and only otherwise for a glob.
  const literal = new Set(all);
  const groups = new Set(
    all.flatMap((name) => [...name.matchAll("/")].map(({ index }) => name.slice(0, index))),
  );
  return globs.flatMap(({ names, places }) => {
    if (names.length === 1 && !groups.has(names[0])) return names;
    const glob = places.map((set, i) => asClass(set, names.length === 1 && i === places.length - 1)).join("");
    return literal.has(glob) ? names : [glob];
  });
}

/** Joins neighbours that differ only by a rising digit, `back` places from their end. */
function merged(globs, back) {
  const result = [];
  for (const glob of globs) {
    const [last, at] = [result.at(-1), glob.places.length - back];
    const isNext =
      last?.places.length === glob.places.length &&
      /^\d+$/.test(last.places[at]) &&
      /^\d$/.test(glob.places[at]) &&
      last.places[at].at(-1) < glob.places[at] &&
      glob.places.every((set, i) => i === at || set === last.places[i]);
    if (!isNext) result.push({ names: [...glob.names], places: [...glob.places] });
    else [last.names, last.places[at]] = [[...last.names, ...glob.names], last.places[at] + glob.places[at]];
  }
  return result;
}

function asClass(set, isForced) {
  if (set === "0123456789") return "[0-9]";
  return /^(\d\d+|[*?[])$/.test(set) || (isForced && set !== "!") ? `[${set}]` : set;
}
