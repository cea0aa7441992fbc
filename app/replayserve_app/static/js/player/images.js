// Drawing one step of an image column, whatever its layout.

import { h } from "../dom.js";

const MOST_TILES = 12;

/** The sizes, and the distance in values between neighbouring pixels and between channels. */
function layoutOf(shape) {
  if (shape.length === 2)
    return { height: shape[0], width: shape[1], channels: 1, pixelStride: 1, channelStride: 0 };
  if (shape[2] <= 4 && shape[0] > 4) {
    return { height: shape[0], width: shape[1], channels: shape[2], pixelStride: shape[2], channelStride: 1 };
  }
  return {
    height: shape[1],
    width: shape[2],
    channels: shape[0],
    pixelStride: 1,
    channelStride: shape[1] * shape[2],
  };
}

/** Each tile's red, green and blue channel. Threes are colour, as in stacked frames; the rest are grey. */
function tilesOf({ channels, pixelStride }) {
  if (pixelStride === 4)
    return [
      [0, 1, 2],
      [3, 3, 3],
    ]; // colour, then depth or alpha
  const colour = channels % 3 === 0;
  const length = Math.min(colour ? channels / 3 : channels, MOST_TILES);
  return Array.from({ length }, (_, i) => (colour ? [3 * i, 3 * i + 1, 3 * i + 2] : [i, i, i]));
}

/** Gives an element, and `draw(values, row)` for a page of the column. */
export function screen(column) {
  const layout = layoutOf(column.shape);
  const { width, height, pixelStride, channelStride } = layout;
  const tiles = tilesOf(layout);
  const canvases = tiles.map(() => h("canvas", { width, height, role: "img", "aria-label": column.name }));
  const image = new ImageData(width, height);
  const pixels = image.data.fill(255);

  const draw = (values, row) => {
    tiles.forEach((channels, tile) => {
      channels.forEach((channel, component) => {
        let from = row * column.width + channel * channelStride;
        for (let to = component; to < pixels.length; to += 4, from += pixelStride) pixels[to] = values[from];
      });
      canvases[tile].getContext("2d").putImageData(image, 0, 0);
    });
  };
  return { element: h("figure.screen", {}, h("figcaption", {}, column.name), h("div", {}, canvases)), draw };
}
