// The controls that narrow the list of episodes.

import { fill, h } from "../dom.js";
import { button } from "../widgets.js";
import { FILTERS } from "./curation.js";

const ENDINGS = ["terminated", "truncated", "unfinished"];
const LONGEST_OPTION = 200;

/** Gives an element, and `offerTasks(tasks)` for those that the list has come across. */
export function filterControls(dataset, curation) {
  const { columns, splits } = dataset.info;
  const bounds = [bound("min_return", "Lowest return", "from"), bound("max_return", "Highest return", "to")];
  const ending = choice("ending", "Ending", ENDINGS);
  const split = Object.keys(splits).length > 0 && choice("split", "Split", Object.keys(splits));
  const task = columns.task?.dtype === "str" && choice("task", "Task", []);
  const clear = button("Clear filters", () => {
    curation.relist(Object.fromEntries(FILTERS.map((name) => [name, null])));
    bounds[0].focus();
  });
  curation.follow(({ listed }) => (clear.disabled = !listed));

  function bound(name, label, placeholder) {
    const onchange = () => curation.relist({ [name]: input.value || null });
    const input = h("input", { type: "number", step: "any", "aria-label": label, placeholder, onchange });
    curation.follow(({ filters }) => (input.value = filters[name] ?? ""));
    return input;
  }

  function choice(name, label, first) {
    let values = []; // in the options' order, after "any", since any text can be a value, even the empty one
    const onchange = () => curation.relist({ [name]: values[select.selectedIndex - 1] });
    const select = h("select", { "aria-label": label, onchange });
    function offer(more) {
      const chosen = curation.now().filters[name];
      const all = [...new Set([...values, ...more, chosen])].filter((value) => value !== null);
      if (all.length > values.length || !select.length) {
        values = all.sort();
        const option = (value) => h("option", {}, value.slice(0, LONGEST_OPTION) || "(empty)");
        fill(select, ["any", ...values].map(option));
      }
      select.selectedIndex = values.indexOf(chosen) + 1;
    }
    curation.follow(() => offer(first));
    return { element: h("label", {}, label, select), offer };
  }

  // The statistics have only the commonest tasks. Should they fail, those of the listed episodes are still offered.
  if (task) {
    const offerCommonest = ({ columns }) => task.offer(columns.task.values);
    dataset.json("stats", { columns: "task" }).then(offerCommonest, () => {});
  }

  const returns = h("span.range", {}, "Return", bounds);
  return {
    element: h("div.controls.filters", {}, returns, ending.element, split?.element, task?.element, clear),
    offerTasks: (tasks) => task && task.offer(tasks),
  };
}
