// How one item of the graph looks.

import { svg } from './dom.js';
import { GAP, WIDTH } from './layout.js';
import { Fitter, briefShape, shapeText } from './text.js';

const HEAD = 20, LINE = 16, PADDING = 8, ROOM = WIDTH - 2 * PADDING;
const fonts = { kind: new Fitter('600 11px'), name: new Fitter('11px'), small: new Fitter('10px') };
const FAMILIES = [
  ['weighted', /conv|dense|gemm|matmul|inner|lstm|gru|rnn|recurrent|attention|embed/i],
  ['norm', /norm|scale|lrn/i],
  ['pool', /pool|reduc/i],
  ['activation', /relu|sigmoid|tanh|activation|softmax|swish|elu|clip|mish/i],
  ['move', /shape|transpose|permute|concat|slice|split|flatten|squeeze|pad|crop|gather|resize|sampl/i],
];

export const heightOf = (item) => HEAD + LINE * (item.weights.length ? 2 : 1) + 6;

/** All that decides how each box is drawn, as plain data. */
export function looksOf(items) {
  const names = fonts.name.names(items.map(({ name }) => name), ROOM);
  return items.map((item, i) => ({
    family: item.port ? 'port' : FAMILIES.find(([, pattern]) => pattern.test(item.kind))?.[0] ?? '',
    title: [`${item.kind} ${item.name}`, ...item.weights.map(shapeText)].join('\n'),
    kind: fonts.kind.cut(item.kind, ROOM),
    name: names[i],
    weights: fonts.small.list(item.weights.map(shapeText), ROOM),
    shapes: fonts.small.list([...new Set(item.outputs.filter(({ shape }) => shape).map(briefShape))], WIDTH),
  }));
}

export function drawBox({ family, title, kind, name, weights }, { x, y, height }) {
  const text = (className, line, content) => content && svg('text', { class: className, x: PADDING, y: line ? HEAD + LINE * line - 1 : 14 }, content);
  return svg('g', { class: `node ${family}`, transform: `translate(${x - WIDTH / 2},${y - height / 2})` },
    svg('title', {}, title),
    svg('rect', { class: 'box', width: WIDTH, height, rx: 6 }),
    svg('path', { class: 'head', d: `M0,${HEAD}V6q0,-6 6,-6H${WIDTH - 6}q6,0 6,6V${HEAD}z` }),
    text('kind', 0, kind), text('name', 1, name), text('weights', 2, weights));
}

/** Beside the line that leaves the box, but never as far as the next box. */
export function drawShapes(shapes, { x, y, height }) {
  const shift = Math.min(6, WIDTH / 2 + GAP - 4 - fonts.small.width(shapes));
  return svg('text', { class: 'shape', x: x + shift, y: y + height / 2 + 13 }, shapes);
}

/** A figure above the box, clear of the line that enters it. */
export function drawBadge(text, { x, y, height }) {
  const width = fonts.small.width(text) + 12;
  return svg('g', { class: 'badge', transform: `translate(${x - Math.max(WIDTH / 2, width + 6)},${y - height / 2 - 17})` },
    svg('rect', { width, height: 15, rx: 7 }), svg('text', { x: 6, y: 11 }, text));
}
