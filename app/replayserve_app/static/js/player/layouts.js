// Which columns are pictures, and where their pixels lie in a row.

const MOST_TILES = 12;
const LONGEST_SIDE = 16384; // of a canvas, in some browsers

/**
 * Gives null for a column that is better plotted. Otherwise it gives the picture's `height` and `width`, the
 * `pixelStride` between the values of neighbouring pixels, and `tiles`. A tile lists where in a row its
 * channels start: three for colour, and one for grey.
 */
export function layoutOf(column) {
  const { shape, dtype, name } = column;
  if (name === "actions" || shape.length < 2 || shape.length > 4) return null;
  const axes = axesOf(shape.slice(-3));
  if (!column.codec && !isPicture(column, axes)) return null;
  const { height, width, channels, isLast } = axes;
  const [pixelStride, channelStride] = isLast ? [channels, 1] : [1, height * width];
  // A fourth axis in front is a stack of frames or of cameras.
  const frames = Math.min(shape.length === 4 ? shape[0] : 1, MOST_TILES);
  const tiles = Array.from({ length: frames }, (_, frame) =>
    channelGroups(axes, dtype).map((group) =>
      group.map((channel) => frame * height * width * channels + channel * channelStride),
    ),
  ).flat();
  const allTiles = (shape.length === 4 ? shape[0] : 1) * (tiles.length / frames);
  return { height, width, pixelStride, tiles: tiles.slice(0, MOST_TILES), allTiles };
}

function axesOf(shape) {
  const [a, b, c] = shape;
  if (shape.length === 2) return { height: a, width: b, channels: 1, isLast: true };
  const isLast = (c <= 4 && a > 4) || a === b || 2 * c < Math.min(a, b);
  return isLast ? { height: a, width: b, channels: c, isLast } : { height: b, width: c, channels: a, isLast };
}

/** Poses, rotations and lists of points have a short side. Boards and grids are square, or have whole numbers. */
function isPicture({ shape, dtype, isWhole }, { height, width, channels }) {
  const [short, long] = [Math.min(height, width), Math.max(height, width)];
  if (short < 2 || long > LONGEST_SIDE) return false;
  if (dtype === "uint8" || dtype === "bool") return width > 3 || long <= 8;
  if (short >= 16) return true;
  if (isWhole) return short >= 8 || (short >= 5 && long <= 4 * short);
  return shape.length > 2 && channels <= 4 && (short >= 8 || (short >= 5 && short === long));
}

/** Threes are colour, as in stacked frames. A fourth channel after them is depth or alpha. */
function channelGroups({ channels, isLast }, dtype) {
  const each = (length, group) => Array.from({ length }, (_, i) => group(i));
  if (dtype !== "bool" && channels === 4 && isLast) return [[0, 1, 2], [3]];
  if (dtype !== "bool" && channels % 3 === 0) return each(channels / 3, (i) => [3 * i, 3 * i + 1, 3 * i + 2]);
  return each(channels, (i) => [i]);
}
