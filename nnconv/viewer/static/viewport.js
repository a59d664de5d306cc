// Pans and zooms the drawing.

const MARGIN = 24, READABLE = 0.8, DRAG = 5;
const clamped = (value, least, most) => Math.min(Math.max(value, least), most);

export class Viewport {
  /** A point that stays on screen when a message or a smaller window takes room away. */
  anchor = null;
  #view = { x: 0, y: 0, scale: 1 };
  #bounds = null;
  #size;

  constructor(element, content, { onMove, onClick }) {
    Object.assign(this, { element, content, onMove });
    const measure = () => { this.#size = { width: element.clientWidth, height: element.clientHeight }; };
    measure();
    new ResizeObserver(() => {
      const [{ width }, wasShown] = [this.#size, this.anchor && this.#shows(this.anchor)];
      measure();
      this.pan((this.#size.width - width) / 2, 0);
      if (wasShown && !this.#shows(this.anchor)) this.centre(this.anchor);
    }).observe(element);

    let last = null, travelled = 0;
    element.onpointerdown = (event) => { [last, travelled] = [event, 0]; };
    element.onpointermove = (event) => {
      if (!event.buttons || !last) { last = null; return; }
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      last = event;
      travelled += Math.abs(dx) + Math.abs(dy);
      if (travelled >= DRAG) element.setPointerCapture(event.pointerId);
      this.pan(dx, dy);
    };
    element.onclick = (event) => { if (travelled < DRAG) onClick(event.target); };
    element.addEventListener('wheel', (event) => {
      event.preventDefault();
      const { left, top } = element.getBoundingClientRect();
      if (event.ctrlKey || event.metaKey) this.zoom(0.995 ** event.deltaY, event.clientX - left, event.clientY - top);
      else this.pan(-event.deltaX, -event.deltaY);
    }, { passive: false });
  }

  /** What is on screen, in the drawing's units. */
  get area() {
    const { x, y, scale } = this.#view;
    return { x: -x / scale, y: -y / scale, width: this.#size.width / scale, height: this.#size.height / scale };
  }

  setBounds(bounds) {
    this.#bounds = bounds;
    this.pan(0, 0);
  }

  pan(dx, dy) {
    this.#show({ ...this.#view, x: this.#view.x + dx, y: this.#view.y + dy });
  }

  zoom(factor, atX = this.#size.width / 2, atY = this.#size.height / 2) {
    const { x, y, scale } = this.#view;
    const step = clamped(scale * factor, Math.min(this.#fittingScale, 0.2), 4) / scale;
    this.#show({ x: atX - (atX - x) * step, y: atY - (atY - y) * step, scale: scale * step });
  }

  fit() {
    const { x, y, width, height } = this.#bounds;
    this.centre({ x: x + width / 2, y: y + height / 2 }, this.#fittingScale);
  }

  /** The whole drawing if that can be read, or else its beginning. */
  start(first) {
    if (this.#fittingScale >= READABLE) this.fit();
    else this.centre({ x: first.x, y: first.y + this.#size.height / 2 - 2 * MARGIN }, 1);
  }

  centre({ x, y }, scale = this.#view.scale) {
    this.#show({ x: this.#size.width / 2 - x * scale, y: this.#size.height / 2 - y * scale, scale });
  }

  /** Moves only if the point is near the edge or beyond it, or too small to read. */
  reveal(point) {
    if (!this.#shows(point) || this.#view.scale < READABLE) this.centre(point, Math.max(this.#view.scale, READABLE));
  }

  #shows(point) {
    const { x, y, width, height } = this.area;
    return Math.abs(point.x - x - width / 2) < width / 2 - 100 && Math.abs(point.y - y - height / 2) < height / 2 - 40;
  }

  get #fittingScale() {
    const { width, height } = this.#bounds;
    return Math.min(this.#size.width / (width + 2 * MARGIN), this.#size.height / (height + MARGIN), 1.2);
  }

  /** Some of the drawing always stays on screen. */
  #show({ x, y, scale }) {
    if (!this.#bounds) return;
    const within = (shift, start, length, room) => clamped(shift, 3 * MARGIN - (start + length) * scale, room - 3 * MARGIN - start * scale);
    const bounds = this.#bounds;
    this.#view = { x: within(x, bounds.x, bounds.width, this.#size.width), y: within(y, bounds.y, bounds.height, this.#size.height), scale };
    this.content.setAttribute('transform', `translate(${this.#view.x},${this.#view.y}) scale(${scale})`);
    this.onMove(this.area);
  }
}
