// Building elements. Strings only ever become text nodes, so data cannot become markup.

/** `selector` is a tag and its classes, as in "p.muted". Properties named `on...` are listeners. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

/** Replaces the children. Arrays are flattened, and null and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

/** Like `fill` with nodes, but it keeps those that look the same, so that focus and selections survive. */
export function patch(element, ...children) {
  const [old, fresh] = [[...element.childNodes], present(children)];
  if (old.length !== fresh.length) return fill(element, fresh);
  fresh.forEach((node, i) => {
    if (node.isEqualNode(old[i])) return;
    if (node.cloneNode().isEqualNode(old[i].cloneNode())) patch(old[i], [...node.childNodes]);
    else old[i].replaceWith(node);
  });
  return element;
}
