// What the columns of a dataset's info are, and what their dimensions are called.

const CLASHING = /^(final_observation|last_action)(\/|$)/;
const TEXT_BYTES = 1 << 10; // a guess, since the info does not say how long strings are

const widthOf = (shape) => shape.reduce((product, size) => product * size, 1);

export function describeColumns(info) {
  return Object.entries(info.columns).map(([name, { dtype, shape, codec }]) => {
    const width = widthOf(shape);
    const isText = dtype === "str";
    return {
      name,
      dtype,
      shape,
      codec,
      width,
      isText,
      field: CLASHING.test(name) ? `extras/${name}` : name,
      rowBytes: isText ? TEXT_BYTES : (width * Number(dtype.match(/\d+/)?.[0] ?? 8)) / 8,
      isImage: dtype === "uint8" && (shape.length === 2 || shape.length === 3) && name !== "actions",
      isWhole: !dtype.startsWith("float"),
      isObservation: name.split("/")[0] === "observations",
    };
  });
}

/** A name for each value in a row of `column`, which is a column's name or description. Null if it has none. */
export function dimensionNames(info, column) {
  const name = column.name ?? column;
  if (!Object.hasOwn(info.columns, name)) return null;
  const width = widthOf(info.columns[name].shape);
  const recorded = (key, count) => namesIn(info.attributes?.names?.[key], count);
  const whole = recorded(name, width);
  const parts = name === "actions" ? Object.entries(info.action_parts ?? {}) : [];
  if (whole || !parts.length) return whole;
  const names = Array.from({ length: width }, (_, i) => `[${i}]`);
  for (const [part, [start, stop]] of parts) {
    const own = recorded(`actions/${part}`, stop - start);
    for (let i = 0; start + i < Math.min(stop, width); i++)
      names[start + i] = stop - start === 1 ? part : own ? `${part} ${own[i]}` : `${part}[${i}]`;
  }
  return names;
}

/** LeRobot's writers give a list, lists by group as in `{motors: [...]}`, or each name's position. */
function namesIn(given, count) {
  if (!given || typeof given !== "object") return null;
  const entries = Object.entries(given);
  let names = Object.values(given).flat();
  if (!Array.isArray(given)) {
    if (entries.every(([, position]) => Number.isInteger(position)))
      names = entries.sort((a, b) => a[1] - b[1]).map(([name]) => name);
    else if (new Set(names).size < names.length && names.every(isName))
      names = entries.flatMap(([group, members]) => [members].flat().map((name) => `${group} ${name}`));
  }
  return names.length === count && names.every(isName) ? names : null;
}

const isName = (name) => typeof name === "string" && name !== "";
