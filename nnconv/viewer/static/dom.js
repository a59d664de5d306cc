// Children that are strings become text nodes, so no name from a model is ever read as markup.

export const byId = (id) => document.getElementById(id);

export function html(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const button = (text, onclick) => html('button', { type: 'button', onclick }, text);

export const shapeText = (tensor) => (tensor.shape ? tensor.shape.join('×') || 'scalar' : '?');

/** Keeps the digits of an int64 that a double would round, such as the end of a Slice. */
export const exactJson = (text) => JSON.parse(text, (_, value, context) =>
  (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER && context ? JSON.rawJSON(context.source) : value));

/** A replacer for JSON.stringify. Such a number is left only where `exactJson` gets no source text. */
export function refuseRounded(_, value) {
  const size = typeof value === 'number' ? Math.abs(value) : 0;
  if (size > Number.MAX_SAFE_INTEGER && size <= 2 ** 64) throw new Error('This browser rounds integers this large. Use a newer one, or nnconv edit.');
  return value;
}

export function download(blob, name) {
  const link = html('a', { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
