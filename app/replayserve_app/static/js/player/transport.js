// The player's buttons, slider, position and speed.

import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { button, select } from "../widgets.js";

const FACTORS = [0.1, 0.25, 0.5, 1, 2, 4, 10];
const RATE_WITHOUT_FPS = 20;

/** Gives an element, `rate()` in steps per second, and ways to show the state of the player that `actions` work. */
export function transport(info, actions) {
  const given = info.attributes?.fps;
  const fps = Number.isFinite(given) && given > 0 ? given : null;
  const speeds = FACTORS.map((factor) => {
    if (!fps) return [factor, `${factor * RATE_WITHOUT_FPS} steps/s`];
    return [factor, factor === 1 ? `${format.number(fps)} fps` : `${factor}×`];
  });
  let factor = 1;

  const oninput = () => actions.moveTo(slider.valueAsNumber);
  const slider = h("input", { type: "range", min: 0, value: 0, "aria-label": "Step", oninput });
  const toggle = button("Play", actions.toggle, { class: "primary play", title: "Space" });
  const stepper = (sign, name, key, by) =>
    button(sign, () => actions.moveBy(by), {
      class: "stepper",
      "aria-label": name,
      title: `${name} (${key})`,
    });
  const previous = stepper("‹", "Previous step", "Left arrow", -1);
  const next = stepper("›", "Next step", "Right arrow", 1);
  const position = h("span.position");
  const speed = select("Speed", speeds, factor, (chosen) => (factor = chosen));

  function positionText(step, last) {
    const time = fps ? ` · ${(step / fps).toFixed(fps > 100 ? 3 : 2)} s` : "";
    return `step ${format.count(step)} / ${format.count(last)}${time}`;
  }

  return {
    element: h("div.transport", {}, h("div", {}, previous, toggle, next), slider, position, speed),
    slider,
    rate: () => factor * (fps ?? RATE_WITHOUT_FPS),
    showPlaying: (isPlaying) => fill(toggle, isPlaying ? "Pause" : "Play"),
    showDrawn: (step, last) => fill(position, positionText(step, last)),
    showWanted(step, last) {
      if (slider.max !== String(last)) slider.max = last;
      slider.value = step;
      // A button that was really disabled would lose the focus.
      previous.setAttribute("aria-disabled", step === 0);
      next.setAttribute("aria-disabled", step === last);
    },
    /** Keeps room for the longest position, so that the slider does not change its size under the pointer. */
    clear(last) {
      fill(position);
      position.style.setProperty("--letters", positionText(last, last).length);
    },
  };
}
