// Runs what the user asked for in the order asked.

let release = null;
let pressed = Promise.resolve();

addEventListener('pointerdown', (event) => {
  if (release || event.button || event.target.closest('select')) return; // an open menu keeps the release to itself
  pressed = new Promise((resolve) => { release = resolve; });
}, true);
for (const type of ['pointerup', 'pointercancel', 'pointermove', 'contextmenu', 'keydown']) {
  addEventListener(type, (event) => {
    if (!release || (type === 'pointermove' && event.buttons)) return;
    setTimeout(release); // after the click
    release = null;
  }, true);
}

/** Pressing a button ends the edit of a field. Redrawing before the release would lose the click. */
export const clickEnded = () => pressed;

export class Queue {
  #actions = [];

  /** `onFailure` gets the error, and how many later actions were dropped since they counted on it. */
  constructor({ onBusy, onFailure }) {
    Object.assign(this, { onBusy, onFailure });
  }

  get isBusy() { return this.#actions.length > 0; }

  add(action) {
    if (this.#actions.push(action) === 1) this.#run();
  }

  async #run() {
    this.onBusy(true);
    while (this.isBusy) {
      try {
        await this.#actions[0]();
      } catch (error) {
        await clickEnded();
        await this.onFailure(error, this.#actions.splice(1).length);
      }
      this.#actions.shift();
    }
    this.onBusy(false);
  }
}
