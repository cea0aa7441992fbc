// Parts of a page that are fetched again whenever their input changes.

import { fill } from "./dom.js";
import { failure } from "./widgets.js";

/**
 * Gives `show(input)`, which fills `element` with what `build(input, signal)` resolves to, or with its error.
 * An equal input does nothing, and another stops the work for the last.
 */
export function following(element, pageSignal, build) {
  let shown, running;

  async function run(input) {
    running?.abort();
    running = new AbortController();
    const signal = AbortSignal.any([running.signal, pageSignal]);
    // The old content stays, dimmed, so that the page does not jump.
    element.ariaBusy = true;
    const content = await build(input, signal).catch((error) => failure(error, () => run(input)));
    if (signal.aborted) return;
    fill(element, content);
    element.ariaBusy = false;
  }

  return async (input) => {
    if (shown !== (shown = JSON.stringify(input))) await run(input);
  };
}
