// Choosing a role for each of a file's columns, after the server could not.

import { inRuns, patternsFor, runLabel } from "./column-names.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { button } from "../widgets.js";

const MOST_LISTED = 400;

/** `choices` is that member of a problem document. `onChange` gets the option `columns`, also at first. */
export function columnChooser({ columns, roles, suggested, recognised }, onChange) {
  const byName = new Map(columns.map((column) => [column.name, column]));
  const runs = inRuns([...byName.keys()]);
  const inOrder = runs.flat();
  // What the server recognises by name is shown, but not sent until it is changed. Sent, a bare `done`
  // would count as a terminal that the user has vouched for, and lose its warning.
  const chosen = new Map(Object.entries({ ...recognised, ...suggested }));
  const given = new Set(Object.keys(suggested));
  const namesOf = (role) => chosen.get(role) ?? [];

  function set(role, names) {
    chosen.set(role, names);
    given.add(role);
    if (role === "observations" && !given.has("next_observations")) chosen.delete("next_observations");
  }

  /** A column has one role, so giving it one takes it from any other. */
  function tick(role, names, isOn) {
    const changed = new Set(names);
    const without = (each) => namesOf(each).filter((name) => !changed.has(name));
    for (const other of isOn ? roles : []) {
      if (other !== role && without(other).length < namesOf(other).length) set(other, without(other));
    }
    const kept = new Set([...without(role), ...(isOn ? names : [])]);
    set(
      role,
      inOrder.filter((name) => kept.has(name)),
    );
    update();
  }

  function update() {
    for (const picker of pickers) picker.update();
    const sent = roles.filter((role) => given.has(role));
    onChange(Object.fromEntries(sent.map((role) => [role, patternsFor(namesOf(role), inOrder)])));
  }

  function describe(role) {
    const names = namesOf(role);
    if (!names.length) return h("span.muted", {}, given.has(role) ? "none" : "auto");
    const labels = inRuns(names).map(runLabel);
    const more = labels.length > 6 ? ", …" : "";
    const notes = [names.length > 1 && format.counted(names.length, "column"), !given.has(role) && "auto"];
    const note = notes.filter(Boolean).join(", ");
    return [h("code", {}, labels.slice(0, 6).join(", ") + more), note && h("span.muted", {}, ` (${note})`)];
  }

  const pickers = roles.map((role) =>
    rolePicker(role, runs, byName, {
      names: () => namesOf(role),
      describe: () => describe(role),
      tick: (names, isOn) => tick(role, names, isOn),
    }),
  );
  update();
  return h(
    "fieldset.roles",
    { tabindex: -1 },
    h("legend", {}, "The roles of its columns"),
    h(
      "p.muted",
      {},
      "These are guesses. Open a role to change it. A column with no role is kept as an extra.",
    ),
    pickers.map((picker) => picker.element),
  );
}

/** A folded list of checkboxes. A run of numbered columns has one, unless the filter picks among them. */
function rolePicker(role, runs, byName, { names, describe, tick }) {
  const [current, list] = [h("span"), h("div.columns")];
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": `Filter the columns for ${role}`,
    oninput: relist,
    onkeydown: (event) => event.key === "Enter" && event.preventDefault(), // or it would send the file
  });
  const tickShown = (isOn) => () => tick(shown().flat(), isOn);
  const element = h(
    "details",
    { name: "role", "aria-label": role, ontoggle },
    h("summary", {}, h("strong", {}, role), " ", current),
    h("div.controls", {}, filter, button("All", tickShown(true)), button("None", tickShown(false))),
    list,
  );
  let boxes = [];

  function ontoggle() {
    relist();
    if (element.open) element.scrollIntoView({ block: "nearest" });
  }

  function shown() {
    const text = filter.value.toLowerCase();
    if (!text) return runs;
    return runs.flat().flatMap((name) => (name.toLowerCase().includes(text) ? [[name]] : []));
  }

  function relist() {
    const found = element.open ? shown() : [];
    boxes = found.slice(0, MOST_LISTED).map((run) => {
      const box = h("input", { type: "checkbox", onchange: () => tick(run, box.checked) });
      return { run, box };
    });
    const rest = found.length - boxes.length;
    fill(
      list,
      boxes.map(({ run, box }) =>
        h("label", {}, box, h("code", {}, runLabel(run)), h("span.muted", {}, kindOf(run, byName))),
      ),
      rest > 0 && h("p.muted", {}, `Filter to see ${format.count(rest)} more.`),
      !found.length && h("p.muted", {}, "No column matches."),
    );
    update();
  }

  function update() {
    fill(current, describe());
    const ticked = new Set(names());
    for (const { run, box } of boxes) {
      box.checked = run.every((name) => ticked.has(name));
      box.indeterminate = !box.checked && run.some((name) => ticked.has(name));
    }
  }

  return { element, update };
}

function kindOf(run, byName) {
  if (run.length > 1) return format.counted(run.length, "column");
  const { dtype, shape } = byName.get(run[0]);
  return dtype ? `${dtype} [${shape.join(", ")}]` : "";
}
