// Form fields for the reader options, made from the server's own schema of them.

import { h } from "../dom.js";

/** Gives the folded section, and ways to find the option that is at fault. */
export function readerOptions(schema) {
  const controls = new Map(
    Object.entries(schema).map(([name, { anyOf }]) => [name, control(name, anyOf[0])]),
  );
  const fields = [...controls].map(([name, element]) =>
    h(
      "div",
      {},
      h("label.field", {}, name, element),
      h("small.muted", {}, schema[name].description.replaceAll("`", "")),
    ),
  );
  const element = h("details", {}, h("summary", {}, "Reader options"), h("div.options", {}, fields));
  const all = [...controls.values()];
  return {
    element,
    columns: controls.get("columns"),
    invalid: () => all.find((each) => !each.validity.valid),
    /** The server's refusals of an option begin "name is" or have "name=". */
    blamedIn: (message) =>
      all.find(({ name, value }) => value && new RegExp(`(^|; )${name}\\b|\\b${name}=`).test(message)),
  };
}

function control(name, { type, enum: values, minimum, maximum }) {
  const choices = type === "boolean" ? ["true", "false"] : values;
  if (choices) {
    const options = choices.map((choice) => h("option", {}, choice));
    return h("select", { name }, h("option", { value: "" }, "auto"), options);
  }
  const kind = type === "integer" ? "number" : "text";
  return h("input", { name, type: kind, min: minimum, max: maximum, placeholder: "auto" });
}
