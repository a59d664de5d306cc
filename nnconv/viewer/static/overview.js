// The whole graph in small, with the view and the marked items. It is stretched to fill its frame.

import { svg } from './dom.js';
import { WIDTH } from './layout.js';

const MARKS = ['all', 'hot', 'blocked', 'match', 'selected'];
const FEW_ITEMS = 16;

export class Overview {
  #paths = Object.fromEntries(MARKS.map((name) => [name, svg('path', { class: name })]));
  #view = svg('rect', { class: 'view' });

  constructor(element, onPoint) {
    this.element = element;
    element.append(...Object.values(this.#paths), this.#view);
    element.onpointerdown = (event) => {
      element.setPointerCapture(event.pointerId);
      onPoint(this.#pointOf(event));
    };
    element.onpointermove = (event) => { if (element.hasPointerCapture(event.pointerId)) onPoint(this.#pointOf(event)); };
  }

  #pointOf({ clientX, clientY }) {
    return new DOMPoint(clientX, clientY).matrixTransform(this.element.getScreenCTM().inverse());
  }

  draw(boxes, bounds) {
    const { x, y, width, height } = this.bounds = bounds;
    this.element.setAttribute('viewBox', `${x} ${y} ${width} ${height}`);
    this.element.toggleAttribute('hidden', boxes.length < FEW_ITEMS);
    this.element.classList.toggle('wide', width > height);
    this.mark('all', boxes);
  }

  mark(name, boxes) {
    this.#paths[name].setAttribute('d', boxes.map(({ x, y }) => `M${x - WIDTH * 0.4},${y}h${WIDTH * 0.8}`).join(''));
  }

  showView(area) {
    for (const [start, length] of [['x', 'width'], ['y', 'height']]) {
      const from = Math.max(area[start], this.bounds[start]);
      const to = Math.min(area[start] + area[length], this.bounds[start] + this.bounds[length]);
      this.#view.setAttribute(start, from);
      this.#view.setAttribute(length, Math.max(to - from, 0));
    }
  }
}
