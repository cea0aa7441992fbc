// The ways to begin an upload: picking a file, or dropping it on the page.

import { h } from "../dom.js";
import { showDialog, showUploadForm } from "./upload-form.js";
import { button } from "../widgets.js";

export function chooseFile(server) {
  const input = h("input", { type: "file", onchange: () => showUploadForm(server, input.files[0]) });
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
    if (files.length === 1 && !items[0].webkitGetAsEntry()?.isDirectory)
      return showUploadForm(server, files[0]);
    const advice = h("p", {}, "If the dataset is a folder or several files, drop a zip of them.");
    const close = h(
      "div.buttons",
      {},
      button("Close", () => dialog.close()),
    );
    const dialog = showDialog(h("div.stack", {}, h("h2", {}, "One file at a time"), advice, close));
  });
}
