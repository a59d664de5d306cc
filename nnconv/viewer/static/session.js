// The page's copy of the server's state, and every action on it. Only an answer changes the copy.

import { download } from './dom.js';
import * as messages from './messages.js';
import { Model } from './model.js';
import { Queue, clickEnded } from './queue.js';
import { Refusal, request, requestJson } from './server.js';

export class Session {
  state = null;
  model = null;
  isLost = false;
  /** Fetched after each edit, so that it can be saved even when the server is gone. */
  #script = { version: null, edits: [], blob: null };
  #savedVersion = null;

  constructor(onChange) {
    this.onChange = onChange;
    this.queue = new Queue({
      onBusy: (isBusy) => { document.body.ariaBusy = isBusy; },
      onFailure: (error, dropped) => this.#recover(error, dropped),
    });
  }

  get hasUnsavedEdits() {
    return this.state?.edits.length > 0 && this.state.version !== this.#savedVersion;
  }

  start() {
    this.queue.add(async () => this.#adopt(await requestJson('state')));
  }

  /** `makeBody` runs at the action's turn, and so sees what earlier actions did. */
  change(name, makeBody = () => ({})) {
    this.queue.add(async () => {
      const body = await makeBody();
      const state = await requestJson(name, { ...body, revision: this.state.revision }).catch((error) => {
        if (error.kind === 'stageable') error.stage = () => this.change(name, () => ({ ...body, stage: true }));
        throw error;
      });
      await clickEnded();
      if (state.previewFault) messages.refusal(`There is no preview for ${state.settings.target}: ${state.previewFault}`);
      else messages.clear();
      await this.#adopt(state);
    });
  }

  /** `make` gives an edit from `item` as it is by then. The server parses the texts under `typed`. */
  edit(item, make) {
    this.change('edit', async () => {
      const now = item && this.model.find(item);
      if (item && !now) throw new Refusal('refused', `${item.name} is no longer in the model.`);
      const { typed = {}, ...edit } = await make(now);
      return { edit, typed };
    });
  }

  loadScript(file) {
    this.change('load', async () => ({ name: file.name, text: await file.text() }));
  }

  saveScript() {
    this.queue.add(async () => {
      if (!this.isLost) await this.#fetchScript();
      download(this.#script.blob, 'edits.json');
      this.#savedVersion = this.#script.version;
      messages.saved({ ...this.state, edits: this.#script.edits });
    });
  }

  export() {
    this.queue.add(async () => {
      messages.progress('Exporting…');
      const response = await request('export', { revision: this.state.revision });
      const [blob, length] = [await response.blob(), Number(response.headers.get('X-Report-Length'))];
      const report = JSON.parse(await blob.slice(0, length).text());
      download(blob.slice(length, blob.size, blob.type), report.name);
      messages.exported(report, this.state);
    });
  }

  /** A slow question, which holds up no edit. The answer is null if the model has changed meanwhile. */
  async ask(name, body) {
    const answer = await requestJson(name, body);
    await clickEnded();
    return answer.exportKey === this.state.exportKey ? answer : null;
  }

  fail(error, dropped = 0) {
    this.isLost ||= error.kind === 'lost';
    const save = this.isLost && this.hasUnsavedEdits && (() => this.saveScript());
    messages.refusal(error.message, { stage: error.stage, save, dropped });
  }

  async #adopt(state) {
    Object.assign(this, { state, model: new Model(state.graph), isLost: false });
    this.onChange();
    await this.#fetchScript();
  }

  async #fetchScript() {
    const { version, edits, revision } = this.state;
    if (version !== this.#script.version) this.#script = { version, edits, blob: await (await request('script', { revision })).blob() };
  }

  /** Fields go back to what the model holds. */
  async #recover(error, dropped) {
    this.fail(error, dropped);
    if (error.kind === 'stale') await requestJson('state').then((state) => this.#adopt(state)).catch((later) => this.fail(later));
    else if (this.state) this.onChange();
  }
}
