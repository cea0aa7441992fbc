// The keys that work the player.

const TAKES_ARROWS = "textarea, select, input:not([type=checkbox], [type=button], [type=file])";
// The button of the episode that is open has nothing left to do.
const TAKES_SPACE = "button:not([aria-current=true]), summary, input, [role=button], [role=checkbox]";
const LONG_STRIDE = 10;

/** Until `signal` aborts, and whenever the player's `element` is shown. */
export function listenToKeys(element, slider, actions, signal) {
  function actionOf({ key, shiftKey, repeat, target }) {
    const control = target === slider ? element : target;
    if (control.matches?.(TAKES_ARROWS) || control.isContentEditable) return null;
    if (key === " ") return !shiftKey && !control.matches?.(TAKES_SPACE) && (repeat ? () => {} : toggle);
    const stride = shiftKey ? LONG_STRIDE : 1;
    if (key === "ArrowLeft") return () => actions.moveBy(-stride);
    if (key === "ArrowRight") return () => actions.moveBy(stride);
    // Elsewhere, these two scroll the page.
    if (!element.contains(control)) return null;
    if (key === "Home") return () => actions.moveBy(-Infinity);
    return key === "End" && (() => actions.moveBy(Infinity));
  }

  /** Whoever meant to scroll the page sees what they have started instead. */
  function toggle() {
    const { top, bottom } = element.getBoundingClientRect();
    if (top > innerHeight || bottom < 0) element.scrollIntoView();
    actions.toggle();
  }

  function onKey(event) {
    if (event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey) return;
    if (!element.isConnected || element.closest("[hidden]") || document.querySelector("dialog[open]")) return;
    const action = actionOf(event);
    if (!action) return;
    event.preventDefault();
    action();
  }

  document.addEventListener("keydown", onKey, { signal });
}
