// Children that are strings become text nodes, so no name from a model is ever read as markup.

export const byId = (id) => document.getElementById(id);

/** Nested lists of children, without those that a condition left out. */
const present = (children) => children.flat(Infinity).filter(Boolean);

export function html(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

/** An element with nothing to show is hidden. */
export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  element.hidden = !element.firstChild;
}

export function download(blob, name) {
  const link = html('a', { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
