// One upload: its form, and what becomes of it. While its dialog is closed, a notice stands in for that.

import { showAgain } from "../address.js";
import { columnChooser } from "./column-chooser.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { openNotice } from "./notices.js";
import { readerOptions } from "./reader-options.js";
import { upload } from "./sending.js";
import { button, failure, handledLink } from "../widgets.js";

const NAME_RULE =
  "A name starts with a letter or digit, and has up to 128 letters, digits, '.', '_' and '-'.";

export function showDialog(content) {
  const dialog = h("dialog", { "aria-label": "Upload", onclose: () => dialog.remove() }, content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function showUploadForm(server, file) {
  const name = h("input", {
    value: suggestName(file.name),
    required: true,
    autofocus: true,
    spellcheck: "false",
  });
  const overwrite = h("input", { type: "checkbox", name: "overwrite", value: "true" });
  const options = readerOptions(server.reader_options);
  const [chooser, status] = [h("div"), h("div.outcome")];
  const fields = h(
    "fieldset.stack",
    {},
    h("label.field", {}, "Name", name),
    h("label", {}, overwrite, "Replace a dataset of that name"),
    chooser,
    options.element,
  );
  const cancel = button("Cancel", () => (stop(), dialog.close()));
  const close = button("Close", () => dialog.close(), { hidden: true, title: "The upload goes on" });
  const submit = h("button.primary", {}, "Upload");
  // A browser's own check says nothing of a field in a folded section, so `onsubmit` does the checking.
  const form = h(
    "form.stack.upload",
    { onsubmit, novalidate: true },
    h("h2", {}, file.name, " ", h("span.muted", {}, format.bytes(file.size))),
    fields,
    h("footer.stack", {}, status, h("div.buttons", {}, cancel, close, submit)),
  );
  options.columns.addEventListener("input", () => fill(chooser)); // what is typed there overrules it

  let dialog = null;
  let notice = null;
  let running = null; // while the upload runs: its controller, and the element that shows its progress
  open();

  function open() {
    notice?.close();
    notice = null;
    dialog = showDialog(form);
    dialog.addEventListener("close", () => {
      if (!running) return;
      notice = openNotice(`Upload of ${file.name}`);
      const cancel = button("Cancel", () => (stop(), notice.close()));
      notice.show("", [h("p", {}, `Uploading ${file.name}`), running.progress], cancel);
    });
  }

  function setRunning(value) {
    running = value;
    fields.disabled = submit.hidden = submit.disabled = Boolean(running);
    close.hidden = !running;
  }

  function stop() {
    running?.controller.abort();
    setRunning(null);
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (!new RegExp(`^${server.name_pattern}$`).test(name.value)) return complain(NAME_RULE, name);
    const invalid = options.invalid();
    if (invalid) return complain(`${invalid.name}: ${invalid.validationMessage}`, invalid);

    const given = [...new FormData(form)].filter(([, value]) => value !== "");
    const query = { ...Object.fromEntries(given), filename: file.name };
    const [controller, [progress, onProgress]] = [new AbortController(), progressOf(file)];
    setRunning({ controller, progress });
    fill(status, progress);
    close.focus(); // not Cancel, which a second Enter would press
    try {
      const info = await upload(name.value, file, { query, signal: controller.signal, onProgress });
      dialog.open ? goTo(info) : announce(info);
    } catch (error) {
      if (controller.signal.aborted) return;
      dialog.open ? explain(error) : announceRefusal(error);
    }
  }

  function goTo(info) {
    setRunning(null);
    dialog.close();
    visit(info.name);
  }

  function endNotice(...given) {
    setRunning(null);
    (notice ??= openNotice(`Upload of ${file.name}`)).end(...given);
  }

  function announce(info) {
    const link = handledLink(`#/datasets/${info.name}`, info.name, () => {
      notice.close();
      visit(info.name);
    });
    const episodes = format.counted(info.total_episodes, "episode");
    const warnings = format.counted(info.warnings.length, "warning");
    endNotice("", [`${file.name} was stored as `, link, `, with ${episodes} and ${warnings}.`]);
  }

  function announceRefusal(error) {
    const back = button("Back to the form", () => (open(), explain(error)));
    endNotice("bad", [h("p", {}, `${file.name} was not stored.`), h("p", {}, error.message)], back);
  }

  function explain(error) {
    setRunning(null);
    const { code, choices } = error.problem ?? {};
    if (choices) {
      fill(
        chooser,
        columnChooser(choices, (option) => (options.columns.value = JSON.stringify(option))),
      );
      // The rest of the message lists the columns, which the chooser does better.
      const problem = error.message.replace(/[:;] it has .*/s, ".");
      return complain(`${problem} Check the roles above, and upload it again.`, chooser.firstChild);
    }
    if (code === "already_exists" && !overwrite.checked) {
      return complain(`${name.value} exists. Choose another name, or replace it.`, name);
    }
    const blamed = code === "invalid_request" && options.blamedIn(error.message);
    complain(error.message, blamed || chooser.firstChild || name);
  }

  function complain(message, culprit) {
    fill(status, failure({ message }));
    if (options.element.contains(culprit)) options.element.open = true;
    culprit.focus();
    culprit.scrollIntoView({ block: "start" }); // or the footer might cover it
  }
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

/** Gives an element, and the function that tells it how many bytes are sent. */
function progressOf(file) {
  const bar = h("progress", { max: file.size, value: 0, "aria-label": "Upload progress" });
  const text = h("span.muted", { "aria-live": "off" }, "Sending…");
  const update = (sent) => {
    bar.value = sent;
    fill(text, `Sent ${format.bytes(sent)} of ${format.bytes(file.size)}`);
    if (sent < file.size) return;
    bar.removeAttribute("value");
    fill(text, "Sent. The server is reading the file…");
  };
  return [h("div.sending", {}, bar, text), update];
}

/** Not by setting location.hash, which does nothing on the page of a dataset that was just replaced. */
function visit(name) {
  history.pushState(null, "", `#/datasets/${name}`);
  showAgain();
}
