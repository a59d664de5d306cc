// Draws a model, and marks its items.

import { drawBadge, drawBox, drawShapes, heightOf, looksOf } from './boxes.js';
import { svg } from './dom.js';
import { place } from './layout.js';
import { producersOf } from './model.js';
import { Overview } from './overview.js';
import { Viewport } from './viewport.js';

const HOT = 0.5;

export class Canvas {
  /** For each item, its place and its element. */
  boxes = new Map();
  #lines = [];
  #drawn = new Map();
  #groups = { lines: svg('g'), shapes: svg('g'), boxes: svg('g'), badges: svg('g') };

  constructor(element, overview, onSelect) {
    const content = svg('g', {}, Object.values(this.#groups));
    const arrow = (id) => svg('marker', { id, viewBox: '0 0 8 8', refX: 8, refY: 4, markerWidth: 7, markerHeight: 7, markerUnits: 'userSpaceOnUse', orient: 'auto' },
      svg('path', { d: 'M0,0L8,4L0,8z' }));
    element.append(svg('defs', {}, arrow('arrow'), arrow('selected-arrow')), content);
    this.viewport = new Viewport(element, content, {
      onMove: (area) => this.overview.showView(area),
      onClick: (target) => onSelect([...this.boxes].find(([, box]) => box.element.contains(target))?.[0] ?? null),
    });
    this.overview = new Overview(overview, (point) => this.viewport.centre(point));
  }

  draw({ items }) {
    const numbers = new Map(items.map((item, i) => [item, i]));
    const links = items.flatMap((item, i) => [...new Set(producersOf(item))].map((producer) => [numbers.get(producer), i]));
    const { nodes, paths, bounds } = place(items.map(heightOf), links);

    // What looks the same stays in the page, so that the browser lays out only what changed.
    const earlier = this.#drawn;
    this.#drawn = new Map();
    const kept = (group, make, ...parts) => {
      const key = JSON.stringify(parts);
      const element = this.#drawn.get(key) ?? earlier.get(key) ?? group.appendChild(make(...parts));
      this.#drawn.set(key, element);
      return element;
    };
    this.#lines = links.map((ends, i) => ({ ends: ends.map((end) => items[end]), element: kept(this.#groups.lines, svg, 'path', { class: 'edge', d: paths[i] }) }));
    this.boxes = new Map(looksOf(items).map(({ shapes, ...look }, i) => {
      const spot = { x: nodes[i].x, y: nodes[i].y, height: nodes[i].height };
      if (shapes) kept(this.#groups.shapes, drawShapes, shapes, spot);
      return [items[i], { ...spot, element: kept(this.#groups.boxes, drawBox, look, spot) }];
    }));
    for (const [key, element] of earlier) if (!this.#drawn.has(key)) element.remove();
    this.overview.draw([...this.boxes.values()], bounds);
    this.viewport.setBounds(bounds);
  }

  mark(name, isMarked) {
    const marked = [...this.boxes].filter(([item, { element }]) => element.classList.toggle(name, isMarked(item)));
    this.overview.mark(name, marked.map(([, box]) => box));
  }

  select(selected) {
    this.viewport.anchor = this.boxes.get(selected);
    this.mark('selected', (item) => item === selected);
    for (const { ends, element } of this.#lines) element.classList.toggle('selected', ends.includes(selected));
  }

  /** `shades` gives items a `heat` from 0 to 1 and a `text`. Without it, boxes are coloured by kind. */
  shade(shades) {
    this.#groups.boxes.classList.toggle('shaded', Boolean(shades));
    for (const [item, { element }] of shades ? this.boxes : []) {
      element.classList.toggle('measured', shades.has(item));
      element.style.setProperty('--heat', `${100 * (shades.get(item)?.heat ?? 0)}%`);
    }
    this.#groups.badges.replaceChildren(...[...shades ?? []].map(([item, { text }]) => drawBadge(text, this.boxes.get(item))));
    this.mark('hot', (item) => shades?.get(item)?.heat > HOT);
  }
}
