// Which values of a picture are black, and which are white.
//
// A scale knows only the pages that have been shown. So that it does not flicker, its ends are round numbers,
// and what it has seen of an episode is never forgotten.

export const EXACT = { low: 0, high: 255 };

const USUAL_RANGES = [
  [0, 1],
  [-1, 1],
  [0, 255],
];
const SMALLEST_PHOTO = 32;
const SAMPLES = 4096;
const NO_READING = 65535; // what some depth cameras give instead of 0

/** Gives `widen(values)`, which takes in a page of `tiles` and returns `{low, high}`, and for depth `isHole`. */
export function scale(column, layout, tiles) {
  const isColour = tiles[0].length === 3;
  const isSmall = Math.max(layout.height, layout.width) < SMALLEST_PHOTO;
  const isDepth = !isColour && (/depth|disparity/i.test(column.name) || column.dtype === "uint16");
  // Whole numbers below this are labels, as in a grid or a mask, and not a dark photo.
  const mayBeLabels = isSmall || isDepth || /seg|mask|label/i.test(column.name);
  const labels = isColour ? (mayBeLabels ? 16 : 0) : mayBeLabels ? 64 : 2;
  const isBytes = column.dtype === "uint8";
  const isHole = isDepth ? (value) => value === 0 || value === NO_READING : null;
  let [low, high] = [Infinity, -Infinity];

  function range() {
    if (isBytes) return high > 0 && high < labels ? { low: 0, high: roundedUp(high) } : EXACT;
    if (low > high) return { low: 0, high: 1, isHole };
    if (column.isWhole && low >= 0 && high < 64) return { low: 0, high: roundedUp(high || 1) };
    const usual = !isDepth && USUAL_RANGES.find(fits);
    return usual ? { low: usual[0], high: usual[1] } : { ...rounded(low, high), isHole };
  }

  /** Resizing overshoots a little. A photo may be dark, but grey that fills so little of a range is a measure. */
  function fits([from, to]) {
    const [slack, isDim] = [(to - from) / 20, high - low < (to - from) / 8];
    const isInside = low >= from - Math.min(slack, 1) && high <= to + slack;
    return isInside && (!isDim || (isColour && (to === 1 || high >= 16)));
  }

  return function widen(values) {
    if (isBytes && (high >= labels || !labels)) return EXACT;
    const found = extent(values, column.width, layout, tiles.flat(), isHole);
    const [from, to] = isBytes ? found.all : found.most;
    [low, high] = [Math.min(low, from), Math.max(high, to)];
    return range();
  };
}

/** The range of `all` finite values, and that of `most`, which leaves out a few that lie far from the rest. */
function extent(values, rowWidth, { height, width, pixelStride }, channels, isHole) {
  const count = (values.length / rowWidth) * channels.length * height * width;
  const gap = Math.ceil(count / SAMPLES) | 1; // an odd gap does not keep to one column of pixels
  const samples = [];
  let [low, high, untilSample] = [Infinity, -Infinity, 1];
  for (let row = 0; row < values.length; row += rowWidth) {
    for (const channel of channels) {
      const stop = row + channel + height * width * pixelStride;
      for (let i = row + channel; i < stop; i += pixelStride) {
        const value = values[i];
        if (!Number.isFinite(value) || isHole?.(value)) continue;
        if (value < low) low = value;
        if (value > high) high = value;
        if (--untilSample) continue;
        samples.push(value);
        untilSample = gap;
      }
    }
  }
  // In a simulator's depth, the whole sky has the distance of the far plane.
  const sorted = Float64Array.from(isHole ? samples.filter((value) => value < high) : samples).sort();
  const few = Math.floor(sorted.length / 50);
  const [from, to] = [sorted[few], sorted.at(-1 - few)];
  const far = 4 * (to - from) || Infinity;
  return { all: [low, high], most: [from - low > far ? from : low, high - to > far ? to : high] };
}

/** The next of 1, 2, 5, 10, 20 and so on. */
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((factor) => factor * power).find((round) => round >= value);
}

function rounded(low, high) {
  if (low === high) [low, high] = [Math.min(low, 0), Math.max(high, 0) || (low ? 0 : 1)];
  const unit = roundedUp((high - low) / 5) ?? high - low;
  return { low: Math.floor(low / unit) * unit, high: Math.ceil(high / unit) * unit };
}
