// Form fields for the reader options, made from the server's own schema of them.

import { h } from "../dom.js";

export function readerOptionFields(schema) {
  return Object.entries(schema).map(([name, { anyOf, description }]) => {
    const [{ type, enum: values, minimum, maximum }] = anyOf;
    const choices = type === "boolean" ? ["true", "false"] : values;
    const control = choices
      ? h(
          "select",
          { name },
          h("option", { value: "" }, "auto"),
          choices.map((choice) => h("option", {}, choice)),
        )
      : h("input", {
          name,
          type: type === "integer" ? "number" : "text",
          min: minimum,
          max: maximum,
          placeholder: "auto",
        });
    return h(
      "div",
      {},
      h("label.field", {}, name, control),
      h("small.muted", {}, description.replaceAll("`", "")),
    );
  });
}
