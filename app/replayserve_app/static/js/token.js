// The bearer token: kept for this tab only, and asked for when the server wants one.

import { h } from "./dom.js";

const KEY = "replayserve-token";
let asking = null;

export const hasToken = () => sessionStorage.getItem(KEY) !== null;

export const isAskingForToken = () => asking !== null;

export const forgetToken = () => sessionStorage.removeItem(KEY);

export function authorization() {
  if (!hasToken()) return {};
  // A header holds bytes, and the server compares the token's UTF-8.
  const bytes = new TextEncoder().encode(sessionStorage.getItem(KEY));
  return { Authorization: `Bearer ${String.fromCharCode(...bytes)}` };
}

/** Resolves once a token has been entered. Requests that are refused together share one prompt. */
export function askForToken() {
  asking ??= new Promise(prompt).finally(() => (asking = null));
  return asking;
}

function prompt(resolve) {
  const input = h("input", {
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "current-password",
  });
  const form = h(
    "form.stack",
    { onsubmit },
    h("h2", {}, "This server needs a token"),
    h(
      "p.muted",
      {},
      "Enter its REPLAYSERVE_TOKEN or REPLAYSERVE_READ_TOKEN. It is kept until you close this tab.",
    ),
    hasToken() && h("p.notice.bad", { role: "alert" }, "The server did not accept that token."),
    h("label.field", {}, "Token", input),
    h("div.buttons", {}, h("button.primary", {}, "Continue")),
  );
  // Nothing works without a token, so Escape does not dismiss the prompt.
  const dialog = h(
    "dialog",
    { "aria-label": "Token", onclose: () => dialog.isConnected && dialog.showModal() },
    form,
  );

  function onsubmit(event) {
    event.preventDefault();
    sessionStorage.setItem(KEY, input.value.trim());
    dialog.remove();
    resolve();
    dispatchEvent(new Event("tokenchange"));
  }

  document.body.append(dialog);
  dialog.showModal();
}
