// One episode: its text, images and plots, kept on the same step by a slider and a play button.

import { caption } from "./captions.js";
import { canFetch, describeColumns } from "../columns.js";
import { fill, h } from "../dom.js";
import { film } from "./film.js";
import * as format from "../format.js";
import { screen } from "./images.js";
import { plots } from "./plots.js";
import { button, failure, select } from "../widgets.js";

const MAIN_OBSERVATIONS = 4;
const MAIN_TEXTS = 3;
const SPEEDS = [5, 20, 60].map((speed) => [speed, `${speed} steps/s`]);

/** What the viewer has chosen, which carries over from one episode to the next. */
export const defaultChoices = () => ({ speed: 20, allColumns: false, firstLines: new Map() });

/** Robots have a dozen observations or more, which would push actions and rewards out of sight. */
function mainColumns(columns) {
  const leading = columns
    .filter((column) => column.isObservation && !column.isImage)
    .slice(0, MAIN_OBSERVATIONS);
  const texts = columns.filter((column) => column.isText).slice(0, MAIN_TEXTS);
  const isMain = (column) =>
    column.isObservation
      ? column.isImage || leading.includes(column)
      : ["actions", "rewards"].includes(column.name) || texts.includes(column);
  return columns.filter(isMain);
}

/** Resolves to the player's elements, with the first step drawn. It stops when `signal` aborts. */
export async function player(dataset, episode, choices, signal) {
  const all = describeColumns(dataset.info).filter(canFetch);
  const columns = choices.allColumns ? all : mainColumns(all);
  const images = columns.filter((column) => column.isImage);
  const texts = columns.filter((column) => column.isText);
  const numbers = columns.filter((column) => !column.isImage && !column.isText);
  const lastStep = episode.length - 1;

  const pictures = images.length ? film(dataset, episode, images, screen, signal) : null;
  const captions = texts.length ? film(dataset, episode, texts, caption, signal) : null;
  const lines = plots(dataset, episode, numbers, { signal, firstLines: choices.firstLines, seek });
  const oninput = () => seek(slider.valueAsNumber);
  const slider = h("input", {
    type: "range",
    min: 0,
    max: lastStep,
    value: 0,
    "aria-label": "Step",
    oninput,
  });
  const position = h("span.position");
  const toggle = button("Play", () => (playing ? pause() : play()), { class: "primary play" });
  const trouble = h("div");
  let playing = null;
  let drawing = null;

  async function draw(step) {
    const prepared = await Promise.all([captions, pictures, lines].map((part) => part?.prepare(step)));
    prepared.forEach((show) => show?.());
    fill(position, `step ${format.count(step)} / ${format.count(lastStep)}`);
  }

  // One step is fetched at a time, so dragging the slider skips those that it has passed meanwhile.
  async function catchUp() {
    try {
      for (let drawn = null; drawn !== slider.valueAsNumber;) await draw((drawn = slider.valueAsNumber));
      fill(trouble);
    } catch (error) {
      pause();
      if (!signal.aborted) fill(trouble, failure(error, oninput));
    }
    drawing = null;
  }

  function seek(step) {
    slider.value = step;
    return (drawing ??= catchUp());
  }

  async function play() {
    const run = (playing = Symbol());
    fill(toggle, "Pause");
    if (slider.valueAsNumber === lastStep) await seek(0);
    for (let due = performance.now(); slider.valueAsNumber < lastStep;) {
      // After a wait for the server, playback goes on at its pace instead of rushing to catch up.
      due = Math.max(due + 1000 / choices.speed, performance.now());
      await new Promise((resolve) => setTimeout(resolve, due - performance.now()));
      if (playing !== run || signal.aborted) return;
      await seek(slider.valueAsNumber + 1);
    }
    if (playing === run) pause();
  }

  function pause() {
    playing = null;
    fill(toggle, "Play");
  }

  await draw(0);
  const speed = select("Speed", SPEEDS, choices.speed, (chosen) => (choices.speed = chosen));
  return [
    h("div.transport", {}, toggle, slider, position, speed),
    trouble,
    captions && h("div.texts", {}, captions.elements),
    h("div.stage", {}, pictures && h("div.screens", {}, pictures.elements), lines.element),
  ];
}
