// Notices that stay in view on every page, for work that outlasts the dialog or the page that began it.

import { fill, h } from "../dom.js";
import { button } from "../widgets.js";

let area = null;

/** Adds a notice. When it closes with the focus in it, the focus goes back to `opener`. */
export function openNotice(label, opener = document.activeElement) {
  area ??= document.body.appendChild(h("aside.notices", { "aria-label": "Uploads and exports" }));
  // Screen readers tell only of changes to a status that was there before.
  const words = h("div.words", { role: "status" });
  const controls = h("div.controls");
  const element = h("div.notice", { role: "group", "aria-label": label, tabindex: -1 }, words, controls);
  area.append(element);

  const hasFocus = () => element.contains(document.activeElement);
  const focus = () => element.focus({ preventScroll: true });

  /** `tone` is "", "warn" or "bad". A notice with a tone is an alert. */
  function show(tone, content, ...buttons) {
    if (hasFocus()) focus(); // or it would be lost with the button that has it
    element.className = `notice ${tone}`;
    fill(words, h("div", { role: tone ? "alert" : null }, content));
    fill(controls, buttons);
    area.scrollTop = element.offsetTop;
  }

  function close() {
    const canReturn = opener?.isConnected && opener !== document.body;
    if (hasFocus()) (canReturn ? opener : document.querySelector("main")).focus({ preventScroll: true });
    element.remove();
  }

  return {
    show,
    close,
    focus,
    /** Like `show`, for an outcome, which stays until it is dismissed. */
    end: (...given) => show(...given, button("Dismiss", close)),
  };
}
