// Uploading a file, dropped on the page or picked.

import { datasetPath, getJson } from "../api.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { readerOptionFields } from "./reader-options.js";
import { button, failure } from "../widgets.js";
import { putFile } from "./sending.js";

export function chooseFile(server) {
  const input = h("input", { type: "file", onchange: () => showForm(server, input.files[0]) });
  input.click();
}

export function acceptDrops(server) {
  const highlight = (on) => document.body.classList.toggle("dragging", on);
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  const isBusy = () => document.querySelector("dialog") !== null;
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    highlight(!isBusy());
  });
  addEventListener("dragleave", (event) => event.relatedTarget || highlight(false));
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault(); // or the browser would leave the page for the file
    highlight(false);
    if (isBusy()) return;
    const { files, items } = event.dataTransfer;
    if (files.length === 1 && !items[0].webkitGetAsEntry()?.isDirectory) return showForm(server, files[0]);
    const advice = h("p", {}, "If the dataset is a folder or several files, drop a zip of them.");
    const close = h(
      "div.buttons",
      {},
      button("Close", () => dialog.close()),
    );
    const dialog = showDialog(h("div.stack", {}, h("h2", {}, "One file at a time"), advice, close));
  });
}

function showDialog(content) {
  const dialog = h("dialog", { "aria-label": "Upload", onclose: () => dialog.remove() }, content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

function suggestName(filename) {
  const stem = filename.replace(/\.[^.]*$/, "");
  return (
    stem
      .replace(/[^A-Za-z0-9._-]/g, "-")
      .replace(/^[._-]+/, "")
      .slice(0, 128) || "dataset"
  );
}

function showForm(server, file) {
  const name = h("input", {
    value: suggestName(file.name),
    required: true,
    autofocus: true,
    spellcheck: "false",
  });
  const overwrite = h("input", { type: "checkbox", name: "overwrite", value: "true" });
  const options = h("div.options", {}, readerOptionFields(server.reader_options));
  const fields = h(
    "fieldset.stack",
    {},
    h("label.field", {}, "Name", name),
    h("label", {}, overwrite, "Replace a dataset of that name"),
    h("details", {}, h("summary", {}, "Reader options"), options),
  );
  const status = h("div");
  const submit = h("button.primary", {}, "Upload");
  const cancel = button("Cancel", () => dialog.close());
  const heading = h("h2", {}, file.name, " ", h("span.muted", {}, format.bytes(file.size)));
  const form = h(
    "form.stack",
    { onsubmit },
    heading,
    fields,
    h("footer.stack", {}, status, h("div.buttons", {}, cancel, submit)),
  );
  const dialog = showDialog(form);
  const closing = new AbortController();
  const { signal } = closing;
  dialog.addEventListener("close", () => closing.abort());

  // A browser shows a refusal only once it has sent the whole file, so these are found out first.
  async function checkName() {
    if (!new RegExp(`^${server.name_pattern}$`).test(name.value)) {
      throw new Error(
        "A name starts with a letter or digit, and has up to 128 letters, digits, '.', '_' and '-'.",
      );
    }
    const taken = (await getJson("v1/datasets", { signal })).datasets.find(
      (info) => info.name === name.value,
    );
    if (taken?.read_only) throw new Error(`${taken.name} is read-only. Choose another name.`);
    if (taken && !overwrite.checked)
      throw new Error(`${taken.name} exists. Choose another name, or replace it.`);
  }

  function progressReporter() {
    const bar = h("progress", { max: file.size, value: 0, "aria-label": "Upload progress" });
    const text = h("span.muted", {}, "Sending…");
    fill(status, h("div.sending", {}, bar, text));
    return (sent) => {
      bar.value = sent;
      fill(text, `Sent ${format.bytes(sent)} of ${format.bytes(file.size)}`);
      if (sent < file.size) return;
      bar.removeAttribute("value");
      fill(text, "Sent. The server is reading the file…");
      fill(cancel, "Close"); // too late to cancel
    };
  }

  async function onsubmit(event) {
    event.preventDefault();
    const given = [...new FormData(form)].filter(([, value]) => value !== "");
    const query = { ...Object.fromEntries(given), filename: file.name };
    fields.disabled = submit.disabled = true;
    try {
      await checkName();
      await putFile(datasetPath(name.value), file, { query, signal, onProgress: progressReporter() });
      dialog.close();
      // Not by setting location.hash, which does nothing on the page of a dataset that was just replaced.
      history.pushState(null, "", `#/datasets/${name.value}`);
      dispatchEvent(new HashChangeEvent("hashchange"));
    } catch (error) {
      fields.disabled = submit.disabled = false;
      fill(status, failure(error));
      fill(cancel, "Cancel");
      name.focus();
    }
  }
}
