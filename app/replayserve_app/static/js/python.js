// Python to paste, in which text from files can only ever be a string.

import { fill, h } from "./dom.js";
import { serverUrl } from "./api.js";
import { button } from "./widgets.js";

// Invisible characters and odd spaces could disguise the code, or be changed on their way through an editor.
const UNPRINTABLE = /(?! )[\p{C}\p{Z}]/gu;

const escaped = (character) => `\\U${character.codePointAt(0).toString(16).padStart(8, "0")}`;

/** `value` is a string, a number, or an array or object of such values. */
export function literal(value) {
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value).replace(UNPRINTABLE, escaped);
  return `{${Object.entries(value)
    .map((pair) => pair.map(literal).join(": "))
    .join(", ")}}`;
}

export const clientCall = () => `replayserve.Client(${literal(serverUrl())})`;

/** The calls on a client that give a dataset, at `pin` unless that is null, through each of `recipes` in turn. */
export function datasetCalls(name, pin, recipes) {
  const keywords = (given) => Object.entries(given).map(([key, value]) => `${key}=${literal(value)}`);
  const opening = [literal(name), ...keywords(pin ? { fingerprint: pin } : {})];
  const views = recipes.map((recipe) => `.view(${keywords(recipe).join(", ")})`);
  return `.dataset(${opening.join(", ")})${views.join("")}`;
}

/** Gives an element for code, and a button that copies it. */
export function copyableCode(label) {
  const code = h("pre.code", { tabindex: 0 });
  const copy = button(label, async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      fill(copy, "Copied");
    } catch {
      // Browsers keep the clipboard from plain HTTP on any host but localhost.
      getSelection().selectAllChildren(code);
      fill(copy, "Selected: now copy it");
    }
    setTimeout(() => fill(copy, label), 2500);
  });
  return { code, copy };
}
