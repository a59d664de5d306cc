// Finds items by their name, their kind, the layers fused into them and their tensors.

import { byId } from './dom.js';

const wordsOf = ({ name, kind, fused, outputs, weights }) => [name, kind, ...fused, ...[...outputs, ...weights].map((tensor) => tensor.name)];

export class Search {
  #matches = [];

  constructor(view) {
    this.view = view;
    byId('search').oninput = () => this.update();
    byId('search').onkeydown = (event) => {
      const steps = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!steps) return;
      event.preventDefault();
      this.#step(steps);
    };
    byId('previous').onclick = () => this.#step(-1);
    byId('next').onclick = () => this.#step(1);
  }

  /** Every word must be found. An item with just that name comes first. */
  update() {
    const wanted = byId('search').value.trim().toLowerCase();
    const parts = wanted.split(/\s+/);
    const isMatch = (item) => parts.every((part) => wordsOf(item).some((word) => word.toLowerCase().includes(part)));
    const isExact = ({ name, fused }) => [name, ...fused].some((own) => own.toLowerCase() === wanted);
    const found = new Set(wanted ? this.view.model.items.filter(isMatch) : []);
    this.#matches = [...new Set([...[...found].filter(isExact), ...found])];
    this.view.canvas.mark('match', (item) => found.has(item));
    byId('found').hidden = !wanted;
    this.showPlace();
  }

  showPlace() {
    const [place, count] = [this.#matches.indexOf(this.view.selected) + 1, this.#matches.length];
    byId('matches').textContent = place ? `${place} of ${count}` : `${count} found`;
    byId('previous').disabled = byId('next').disabled = count === 0;
  }

  #step(steps) {
    const place = this.#matches.indexOf(this.view.selected);
    const next = place < 0 ? Math.min(steps, 0) : (place + steps) % this.#matches.length;
    if (this.#matches.length) this.view.goTo(this.#matches.at(next));
  }
}
