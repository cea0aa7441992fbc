// Saving the page's view as a dataset of its own.

import { datasetPath, request } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { openNotice } from "./notices.js";
import { button } from "../widgets.js";

/** `currentView()` gives the recipe of the episodes that the page has chosen, or null for all. */
export function saveForm(info, currentView) {
  const name = h("input", {
    value: `${info.name.slice(0, 120)}-curated`,
    required: true,
    spellcheck: "false",
    "aria-label": "New dataset's name",
  });
  const running = new Set(); // names, so that a double click saves once
  async function onsubmit(event) {
    event.preventDefault();
    const target = name.value.trim();
    if (running.has(target)) return;
    running.add(target);
    await save(info, target, currentView());
    running.delete(target);
  }
  return h("form.controls.save", { onsubmit }, name, h("button", {}, "Save as dataset"));
}

async function save(info, name, view) {
  const [notice, saving] = [openNotice(`Saving of ${name}`), new AbortController()];
  notice.show(
    "",
    `Saving ${name}…`,
    button("Cancel", () => (saving.abort(), notice.close())),
  );
  try {
    const copy = { method: "POST", json: { name, view, fingerprint: info.pin }, signal: saving.signal };
    const saved = await (await request(`${datasetPath(info.name)}/copy`, copy)).json();
    const link = h("a", { href: `#/datasets/${name}`, onclick: notice.close }, name);
    notice.end("", [`Saved ${format.counted(saved.total_episodes, "episode")} as `, link, "."]);
  } catch (error) {
    const isTaken = error.problem?.code === "already_exists";
    notice.end(
      "bad",
      isTaken ? `${name} exists. Choose another name.` : `Nothing was saved: ${error.message}`,
    );
  }
}
