// Keeps an episode's text, pictures and plots on the same step, and plays them.

import { fill, h } from "../dom.js";
import { listenToKeys } from "./keys.js";
import { stage } from "./stage.js";
import { stream } from "./stream.js";
import { transport } from "./transport.js";
import { failure } from "../widgets.js";

// How long a step that is no longer wanted may take to arrive. Without any patience, nothing would be drawn
// while the slider is being dragged.
const PATIENCE_MS = 200;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Gives an element, `open(episode, step)`, `close()`, `seek(step)`, `showAll(allColumns)` and `step()`. Those that
 * draw resolve when they have. `onMove()` is told when the user moves the player, or playback stops.
 */
export function player(dataset, onMove) {
  const actions = { moveTo, moveBy, toggle };
  const controls = transport(dataset.info, actions);
  const views = stage(dataset.info, moveTo);
  const trouble = h("div");
  const element = h("div.player", { tabindex: -1 }, controls.element, trouble, views.element);
  let allColumns = false;
  let wanted = 0;
  let playing = null;
  let shown = null; // the episode, its last step, its parts with their streams, and the step that they have drawn
  listenToKeys(element, controls.slider, actions, dataset.signal);
  dataset.signal.addEventListener("abort", close);

  function open(episode, step) {
    close();
    controls.clear(episode.length - 1);
    return connect(episode, step);
  }

  function close() {
    setPlaying(null);
    shown?.streams.abort();
    shown = null;
  }

  function connect(episode, step) {
    shown?.streams.abort();
    const streams = new AbortController();
    const parts = views.arrange(allColumns).map(({ columns, sizes, draw }) => ({
      draw,
      ...stream(dataset, episode, columns, sizes, streams.signal),
    }));
    shown = { episode, last: episode.length - 1, streams, parts, drawn: null, awaited: null, drawing: null };
    return seek(step);
  }

  function showAll(all) {
    allColumns = all;
    return shown && connect(shown.episode, wanted);
  }

  function seek(step) {
    wanted = Math.max(0, Math.min(step, shown.last));
    controls.showWanted(wanted, shown.last);
    if (!shown.drawing && shown.drawn !== wanted) shown.drawing = catchUp(shown);
    return shown.drawing;
  }

  /** One step is fetched at a time, so dragging the slider skips those that it has passed meanwhile. */
  async function catchUp(own) {
    views.element.ariaBusy = true;
    try {
      while (own === shown && own.drawn !== wanted) await draw(own, wanted);
      if (own === shown && trouble.firstChild) fill(trouble);
    } catch (error) {
      if (own !== shown) return;
      pause();
      fill(trouble, failure(error, retry));
    }
    own.drawing = null;
    if (own === shown) views.element.ariaBusy = false;
  }

  /** Each part draws as soon as it can, so that the first picture does not wait for the plots. */
  async function draw(own, step) {
    [own.drawn, own.awaited] = [null, step];
    const drawPart = async (part) => {
      const page = await part.load(step, Boolean(playing));
      if (own === shown && own.awaited === step) part.draw(page, step);
    };
    const drawing = Promise.all(own.parts.map(drawPart));
    while (!(await Promise.race([drawing, sleep(PATIENCE_MS)]))) if (step !== wanted) return;
    if (own === shown) controls.showDrawn((own.drawn = step), own.last);
  }

  function retry() {
    element.focus({ preventScroll: true }); // the button is about to go
    if (shown) seek(wanted);
  }

  function moveTo(step) {
    if (!shown) return;
    seek(step);
    onMove();
  }

  function moveBy(steps) {
    setPlaying(null);
    moveTo(wanted + steps);
  }

  function toggle() {
    if (playing) pause();
    else if (shown) play();
  }

  /** The clock decides which step is due, so slow drawing skips steps. It stands still while a step is on its way. */
  async function play() {
    const run = setPlaying(Symbol());
    await seek(wanted === shown.last ? 0 : wanted);
    let [due, then] = [wanted, performance.now()];
    while (playing === run && wanted < shown.last) {
      await new Promise(requestAnimationFrame);
      if (playing !== run) return;
      const now = performance.now();
      if (Math.floor(due) !== wanted) [due, then] = [wanted, now]; // the user has moved the slider
      const missing = Math.min(...shown.parts.map((part) => part.firstMissing(wanted)));
      due = Math.min(due + ((now - then) / 1000) * controls.rate(), missing, shown.last);
      const mustWait = due === missing;
      await seek(Math.floor(due));
      then = mustWait ? performance.now() : now;
    }
    if (playing === run) pause();
  }

  function pause() {
    if (!playing) return;
    setPlaying(null);
    onMove();
  }

  function setPlaying(run) {
    if (run !== playing) controls.showPlaying(run);
    return (playing = run);
  }

  return { element, open, close, seek, showAll, step: () => wanted };
}
