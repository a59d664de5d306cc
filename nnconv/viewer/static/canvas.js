// Draws the graph, and pans and zooms it.

import { layout } from '/dagre.js';
import { shapeText, svg } from './dom.js';

const WIDTH = 156, HEAD = 20, LINE = 16, MAX_CHARACTERS = 24, MANY_NODES = 1500;
const COLOURS = [
  ['port', /^(Input|Output)$/],
  ['weighted', /conv|dense|gemm|matmul|inner|lstm|gru|rnn|recurrent|attention|embed/i],
  ['norm', /norm|scale|lrn/i],
  ['pool', /pool|reduc/i],
  ['activation', /relu|sigmoid|tanh|activation|softmax|swish|elu|clip|mish/i],
  ['move', /shape|transpose|permute|concat|slice|split|flatten|squeeze|pad|crop|gather|resize|sampl/i],
];

const clipped = (text) => (text.length > MAX_CHARACTERS ? `…${text.slice(1 - MAX_CHARACTERS)}` : text);

function curve(points) {
  let path = `M${points[0].x},${points[0].y}`;
  for (let i = 1; i < points.length - 1; i++) {
    const [{ x, y }, next] = [points[i], points[i + 1]];
    path += `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}`;
  }
  return `${path}L${points.at(-1).x},${points.at(-1).y}`;
}

export class Canvas {
  constructor(element, onSelect) {
    this.element = element;
    this.content = svg('g');
    this.view = { x: 0, y: 0, scale: 1 };
    this.boxes = [];
    this.drawn = new Map();
    const arrow = { id: 'arrow', viewBox: '0 0 8 8', refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: 'auto' };
    element.append(svg('defs', {}, svg('marker', arrow, svg('path', { d: 'M0,0L8,4L0,8z' }))), this.content);
    this.#listen(onSelect);
  }

  #listen(onSelect) {
    let travelled = 0;
    this.element.onpointerdown = () => { travelled = 0; };
    this.element.onpointermove = (event) => {
      if (!event.buttons) return;
      travelled += Math.abs(event.movementX) + Math.abs(event.movementY);
      this.#pan(event.movementX, event.movementY);
    };
    this.element.onclick = (event) => {
      const drawn = event.target.closest('.node');
      if (travelled < 5) onSelect(this.boxes.find((box) => box.element === drawn)?.item ?? null);
    };
    this.element.onwheel = (event) => {
      event.preventDefault();
      const { left, top } = this.element.getBoundingClientRect();
      if (event.ctrlKey || event.metaKey) this.zoom(0.995 ** event.deltaY, event.clientX - left, event.clientY - top);
      else this.#pan(-event.deltaX, -event.deltaY);
    };
  }

  #pan(dx, dy) {
    this.#show({ ...this.view, x: this.view.x + dx, y: this.view.y + dy });
  }

  #show(view) {
    this.view = view;
    this.content.setAttribute('transform', `translate(${view.x},${view.y}) scale(${view.scale})`);
  }

  zoom(factor, atX = this.element.clientWidth / 2, atY = this.element.clientHeight / 2) {
    const { x, y, scale } = this.view;
    const step = Math.min(Math.max(scale * factor, 0.005), 4) / scale;
    this.#show({ x: atX - (atX - x) * step, y: atY - (atY - y) * step, scale: scale * step });
  }

  fit() {
    const { x, y, width, height } = this.content.getBBox();
    const { clientWidth, clientHeight } = this.element;
    const scale = Math.min(clientWidth / (width + 60), clientHeight / (height + 60), 1.2);
    this.#show({ x: clientWidth / 2 - (x + width / 2) * scale, y: clientHeight / 2 - (y + height / 2) * scale, scale });
  }

  centre(item, fromTop = this.element.clientHeight / 2) {
    const box = this.boxes.find((own) => own.item === item);
    const scale = Math.max(this.view.scale, 0.8);
    if (box) this.#show({ x: this.element.clientWidth / 2 - box.x * scale, y: fromTop - box.y * scale, scale });
  }

  mark(name, isMarked) {
    for (const { item, element } of this.boxes) element.classList.toggle(name, isMarked(item));
  }

  /** `items` are the layers, then one for each output. */
  draw(items, tensors) {
    const makers = new Map(items.flatMap((item, i) => item.outputs.map((tensor) => [tensor, i])));
    const links = items.flatMap((item, i) =>
      [...new Set(item.inputs)].filter((tensor) => makers.has(tensor)).map((tensor) => ({ from: makers.get(tensor), to: i, tensor })));
    const weights = items.map((item) => item.inputs.map((i) => tensors[i]).filter((tensor) => tensor.weight));
    const { nodes, edges } = this.#placed(weights.map((own) => HEAD + LINE * (own.length ? 2 : 1) + 6), links);

    // What looks the same stays in the page, so that the browser lays out only what changed.
    const earlier = this.drawn;
    this.drawn = new Map();
    const kept = (make, ...parts) => {
      const key = JSON.stringify(parts);
      if (!this.drawn.has(key)) this.drawn.set(key, earlier.get(key) ?? make(...parts));
      return this.drawn.get(key);
    };
    const labelled = new Set();
    const lines = links.flatMap(({ tensor }, i) => {
      const { points } = edges[i];
      const drawn = [kept(svg, 'path', { class: 'edge', d: curve(points) })];
      if (!labelled.has(tensor)) drawn.push(kept(svg, 'text', { class: 'shape', x: points[0].x + 6, y: points[0].y + 14 }, shapeText(tensors[tensor])));
      labelled.add(tensor);
      return drawn;
    });
    this.boxes = items.map((item, i) => {
      const { x, y, height } = nodes[i];
      return { item, x, y, element: kept(drawNode, { kind: item.kind, name: item.name }, { x, y, height }, weights[i].map(shapeText)) };
    });
    for (const [key, element] of earlier) if (!this.drawn.has(key)) element.remove();
    for (const element of lines) if (!element.isConnected) this.content.prepend(element);
    for (const { element } of this.boxes) if (!element.isConnected) this.content.append(element);
  }

  /** Most edits leave the structure alone, and then the layout is not computed again. */
  #placed(heights, links) {
    const key = JSON.stringify([heights, links.map(({ from, to }) => [from, to])]);
    if (key === this.placed?.key) return this.placed;
    const nodes = heights.map((height, i) => ({ v: `${i}`, width: WIDTH, height, parent: null }));
    const unique = new Map(links.map(({ from, to }) => [`${from} ${to}`,
      { v: `${from}`, w: `${to}`, minlen: 1, weight: 1, width: 0, height: 0, labeloffset: 10, labelpos: 'r' }]));
    const options = { nodesep: 24, ranksep: 30, ...(nodes.length > MANY_NODES && { ranker: 'longest-path' }) };
    layout(nodes, [...unique.values()], options, {});
    this.placed = { key, nodes, edges: links.map(({ from, to }) => unique.get(`${from} ${to}`)) };
    return this.placed;
  }
}

function drawNode(item, { x, y, height }, weights) {
  const colour = COLOURS.find(([, pattern]) => pattern.test(item.kind))?.[0] ?? '';
  const text = (kind, line, content) => svg('text', { class: kind, x: 8, y: line ? HEAD + LINE * line - 1 : 14 }, clipped(content));
  return svg('g', { class: `node ${colour}`, transform: `translate(${x - WIDTH / 2},${y - height / 2})` },
    svg('title', {}, item.name),
    svg('rect', { class: 'box', width: WIDTH, height, rx: 6 }),
    svg('path', { class: 'head', d: `M0,${HEAD}V6q0,-6 6,-6H${WIDTH - 6}q6,0 6,6V${HEAD}z` }),
    text('kind', 0, item.kind),
    text('name', 1, item.name),
    text('weights', 2, weights.slice(0, 2).join(', ').slice(0, MAX_CHARACTERS)));
}
