// Drawing one step of a column of pictures.

import { fill, h } from "../dom.js";
import { layoutOf } from "./layouts.js";
import { EXACT, scale } from "./scales.js";

const DARKEST_READING = 40; // which leaves black to the holes
const OPAQUE = 255 << 24;
const SMALLEST_SMOOTHED = 200;

/** Gives an element, its `aspect` of width to height, and `draw(page, step)`. */
export function screen(column) {
  const layout = layoutOf(column);
  const { width, height, tiles, allTiles } = layout;
  const canvases = tiles.map(() => h("canvas", { width, height, role: "img", "aria-label": column.name }));
  const across = tiles.length <= 3 ? tiles.length : Math.ceil(Math.sqrt(tiles.length));
  const grid = h(width < SMALLEST_SMOOTHED ? "div.coarse" : "div", {}, canvases);
  grid.style.setProperty("--across", across);
  const note = h("span.note");
  const image = new ImageData(width, height);
  image.data.fill(255);

  // Colour and depth in one column have a scale each, and the frames of a stack share one.
  const kinds = [3, 1].map((count) => tiles.filter((tile) => tile.length === count));
  const groups = kinds.filter((kind) => kind.length);
  let measured = {};

  function measure({ episode, start, stop }, values) {
    if (episode !== measured.episode)
      measured = { episode, scales: groups.map((group) => scale(column, layout, group)) };
    if (start === measured.start && stop === measured.stop) return;
    Object.assign(measured, { start, stop, ranges: measured.scales.map((widen) => widen(values)) });
    const notes = [
      ...measured.ranges.map(describe),
      allTiles > tiles.length && `the first ${tiles.length} of ${allTiles} planes`,
    ];
    fill(note, notes.filter(Boolean).join("; "));
  }

  function draw(page, step) {
    const values = page.arrays.get(column.field);
    measure(page, values);
    const row = values.subarray((step - page.start) * column.width);
    tiles.forEach((tile, i) => {
      const range = measured.ranges[groups.findIndex((group) => group.includes(tile))];
      const paint = range === EXACT ? copyPixels : stretchPixels;
      paint(image.data, row, tile, layout.pixelStride, range);
      canvases[i].getContext("2d", { alpha: false }).putImageData(image, 0, 0);
    });
  }

  return {
    element: h("figure.screen", {}, grid, h("figcaption", {}, h("span", {}, breakable(column.name)), note)),
    aspect: (across * width) / (Math.ceil(tiles.length / across) * height),
    draw,
  };
}

const breakable = (name) => name.split(/(?<=\/)/).map((part) => [part, h("wbr")]);

function describe({ low, high }) {
  const text = (value) => Number(value.toPrecision(10)); // without the noise of rounding to a unit
  return (low !== EXACT.low || high !== EXACT.high) && `values ${text(low)} to ${text(high)}, stretched`;
}

/** The quick way for bytes. It writes a pixel at once, in the little-endian order that frames also assume. */
function copyPixels(bytes, row, [red, green = red, blue = red], stride) {
  const pixels = new Int32Array(bytes.buffer);
  const done = stride === 3 && green !== red ? copyPackedColour(pixels, row, red) : 0;
  for (let to = done, from = done * stride; to < pixels.length; to++, from += stride)
    pixels[to] = row[from + red] | (row[from + green] << 8) | (row[from + blue] << 16) | OPAQUE;
}

/** Cameras' usual layout is read a pixel at once too. The last has no fourth byte, so this gives how many it did. */
function copyPackedColour(pixels, row, start) {
  const words = new DataView(row.buffer, row.byteOffset + start);
  const count = pixels.length - 1;
  for (let i = 0; i < count; i++) pixels[i] = words.getInt32(3 * i, true) | OPAQUE;
  return count;
}

/** The bytes of an image clamp and round whatever they are given. */
function stretchPixels(bytes, row, [red, green = red, blue = red], stride, { low, high, isHole }) {
  const darkest = isHole ? DARKEST_READING : 0;
  const gain = (255 - darkest) / (high - low);
  const level = (value) =>
    !Number.isFinite(value) || isHole?.(value) ? 0 : darkest + Math.max(0, value - low) * gain;
  for (let to = 0, from = 0; to < bytes.length; to += 4, from += stride) {
    const first = (bytes[to] = level(row[from + red]));
    bytes[to + 1] = green === red ? first : level(row[from + green]);
    bytes[to + 2] = blue === red ? first : level(row[from + blue]);
  }
}
