// What the columns of a dataset's info are, and how to ask for their steps.

const CLASHING = /^(final_observation|last_action)(\/|$)/;
const MOST_FRAME_BYTES = 2 << 20;
const MOST_TEXT_BYTES = 4 << 16; // the longest string there can be, in UTF-8

export function describeColumns(info) {
  return Object.entries(info.columns).map(([name, { dtype, shape, codec }]) => {
    const width = shape.reduce((product, size) => product * size, 1);
    const isText = dtype === "str";
    return {
      name,
      dtype,
      shape,
      codec,
      width,
      isText,
      field: CLASHING.test(name) ? `extras/${name}` : name,
      rowBytes: isText ? MOST_TEXT_BYTES : (width * Number(dtype.match(/\d+/)?.[0] ?? 8)) / 8,
      isImage: dtype === "uint8" && (shape.length === 2 || shape.length === 3) && name !== "actions",
      isWhole: !dtype.startsWith("float"),
      isObservation: name.split("/")[0] === "observations",
    };
  });
}

/** The `fields` query has commas between names and trims them, so it cannot express every name. */
export const canFetch = ({ name, width }) => width > 0 && !name.includes(",") && name === name.trim();

/** How many steps of `columns` to ask for at once. */
export function stepsPerPage(columns, most) {
  const rowBytes = columns.reduce((sum, column) => sum + column.rowBytes, 0);
  return Math.max(1, Math.min(most, Math.floor(MOST_FRAME_BYTES / rowBytes)));
}

export function fetchSteps(dataset, episode, columns, start, size, signal) {
  const fields = columns.map((column) => column.field).join(",");
  const stop = Math.min(start + size, episode.length);
  return dataset.arrays(`episodes/${episode.index}`, { start, stop, fields }, signal);
}
