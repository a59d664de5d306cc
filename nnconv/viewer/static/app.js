// Holds the edits and their history, and keeps the page in step with them.

import { Canvas } from './canvas.js';
import { button, byId, download, exactJson, html, refuseRounded } from './dom.js';
import { Panel } from './panel.js';

const SCRIPT_VERSION = 1;

async function request(path, body) {
  const headers = { 'Content-Type': 'application/json', 'X-Token': location.hash.slice(1) };
  const response = await fetch(`/api/${path}`, { method: 'POST', headers, body: JSON.stringify(body) });
  if (response.ok) return response;
  const refusal = response.status === 422 ? await response.json() : { error: `The server answered ${response.status}. Open the address that nnconv printed.` };
  throw Object.assign(new Error(refusal.error), { canStage: refusal.can_stage });
}

/** Every list of edits that was ever shown, so that undo is a step back. */
class History {
  states = [[]];
  at = 0;

  get edits() { return this.states[this.at]; }

  push(edits) {
    this.states = [...this.states.slice(0, this.at + 1), edits];
    this.at += 1;
  }
}

class App {
  history = new History();
  staged = [];
  blockers = { message: '', layers: [] };
  isPreview = false;
  selected = null;
  queue = Promise.resolve();
  canvas = new Canvas(byId('graph'), (item) => this.select(item));
  panel = new Panel(byId('panel'), this);

  /** Actions run one after another, and a refusal becomes a message. */
  attempt(action) {
    this.queue = this.queue.then(action).catch((error) => this.say(error.message));
    return this.queue;
  }

  say(text, ...actions) {
    const close = button('Close', () => this.sayStaged());
    byId('message').replaceChildren(text, html('div', { className: 'buttons' }, actions.length ? actions : close));
    byId('message').hidden = false;
  }

  sayStaged() {
    byId('message').hidden = true;
    const discard = button('Discard', () => { this.staged = []; this.sayStaged(); });
    if (this.staged.length) this.say(`${this.staged.length} staged. They apply with the next edit that leaves the model valid.`, discard);
  }

  options(edits = this.history.edits) {
    return { edits, target: byId('target').value || 'onnx' };
  }

  get layerCount() {
    return this.model.layers.filter(({ kind }) => kind !== 'Input').length;
  }

  passes() {
    return byId('passes').value.trim();
  }

  async load(edits, isPreview = false) {
    const passes = isPreview ? this.passes() || 'default' : '';
    this.model = exactJson(await (await request('graph', { ...this.options(edits), passes })).text());
    this.isPreview = isPreview;
  }

  edit(edit) {
    return this.attempt(async () => {
      const edits = [...this.history.edits, ...this.staged, edit];
      try {
        JSON.stringify(edit, refuseRounded);
        await this.load(edits);
      } catch (error) {
        this.panel.revert();
        if (!error.canStage) throw error;
        const stage = button('Stage it and go on', () => { this.staged.push(edit); this.sayStaged(); });
        return this.say(error.message, stage, button('Discard it', () => this.sayStaged()));
      }
      this.history.push(edits);
      this.render(edit.op === 'rename' ? edit.new : null);
    });
  }

  travel(steps) {
    return this.attempt(async () => {
      const edits = this.history.states[this.history.at + steps];
      if (!edits) return;
      await this.load(edits);
      this.history.at += steps;
      this.render();
    });
  }

  reset() {
    return this.attempt(async () => {
      await this.load([]);
      this.history.push([]);
      this.render();
    });
  }

  preview(isOn) {
    return this.attempt(async () => {
      await this.load(this.history.edits, isOn);
      this.render();
      this.canvas.centre(this.items[0], 60);
    });
  }

  render(newName = null) {
    const { model, history, selected } = this;
    const outputs = model.outputs.map(({ name, tensor }) => ({ name, kind: 'Output', inputs: [tensor], outputs: [], attributes: {}, fused: [] }));
    this.items = [...model.layers, ...outputs];
    this.canvas.draw(this.items, model.tensors);
    this.staged = [];
    this.sayStaged();
    this.select(this.items.find(({ kind, name }) => kind === selected?.kind && [selected.name, newName].includes(name)) ?? null);
    byId('undo').disabled = history.at === 0;
    byId('redo').disabled = history.at === history.states.length - 1;
    byId('reset').disabled = history.edits.length === 0;
    byId('preview').ariaPressed = this.isPreview;
    const state = this.isPreview ? `after the passes for ${byId('target').value}; turn Preview off to edit` : `${history.edits.length} edit${history.edits.length === 1 ? '' : 's'}`;
    byId('status').textContent = `${this.layerCount} layers, ${state}. Scroll or drag to pan; Ctrl+scroll to zoom.`;
    this.search();
    this.findBlockers();
  }

  async findBlockers() {
    const options = this.options();
    const blockers = await request('blockers', options).then((response) => response.json(), (error) => this.say(error.message));
    if (!blockers || JSON.stringify(options) !== JSON.stringify(this.options())) return;
    const changed = blockers.message !== this.blockers.message;
    const names = new Set(blockers.layers.map(([name]) => name));
    this.blockers = blockers;
    this.canvas.mark('blocked', (item) => item.kind !== 'Output' && names.has(item.name));
    if (changed) this.panel.show(this.selected);
  }

  select(item, centre = false) {
    this.selected = item;
    this.canvas.mark('selected', (other) => other === item);
    this.panel.show(item);
    if (centre) this.canvas.centre(item);
  }

  search() {
    const wanted = byId('search').value.toLowerCase();
    const words = ({ name, kind, inputs, outputs }) => [name, kind,
      ...[...outputs, ...inputs.filter((i) => this.model.tensors[i].weight)].map((i) => this.model.tensors[i].name)];
    this.matches = wanted ? this.items.filter((item) => words(item).some((word) => word.toLowerCase().includes(wanted))) : [];
    this.matches.sort((a, b) => (b.name.toLowerCase() === wanted) - (a.name.toLowerCase() === wanted));
    const found = new Set(this.matches);
    this.canvas.mark('match', (item) => found.has(item));
    byId('matches').textContent = wanted && `${found.size} found`;
  }

  nextMatch() {
    if (this.matches.length) this.select(this.matches[(this.matches.indexOf(this.selected) + 1) % this.matches.length], true);
  }

  statistics(name) {
    return request('weight', { ...this.options(), name }).then(async (response) => exactJson(await response.text()), (error) => this.say(error.message));
  }

  export() {
    return this.attempt(async () => {
      const response = await request('export', { ...this.options(), passes: this.passes(), fp16: byId('fp16').checked });
      const suffix = response.headers.get('Content-Disposition').match(/\.\w+(?="?$)/)[0];
      download(await response.blob(), `${this.model.file.replace(/\.[^.]*$/, '')}-edited${suffix}`);
    });
  }

  saveScript() {
    const text = JSON.stringify({ format_version: SCRIPT_VERSION, edits: this.history.edits }, null, 2);
    download(new Blob([text, '\n'], { type: 'application/json' }), 'edits.json');
  }

  async start() {
    await this.load([]);
    const { file, format, targets } = this.model;
    document.title = `${file} – nnconv`;
    byId('file').textContent = file;
    byId('target').append(...targets.map((name) => html('option', { selected: name === format }, name)));
    this.render();
    this.canvas.centre(this.items[0], 60);
  }
}

const app = new App();
const clicks = {
  undo: () => app.travel(-1),
  redo: () => app.travel(1),
  reset: () => app.reset(),
  preview: () => app.preview(!app.isPreview),
  export: () => app.export(),
  script: () => app.saveScript(),
  fit: () => app.canvas.fit(),
  'zoom-in': () => app.canvas.zoom(1.3),
  'zoom-out': () => app.canvas.zoom(1 / 1.3),
};
for (const [id, action] of Object.entries(clicks)) byId(id).onclick = action;
byId('search').oninput = () => app.search();
byId('search').onkeydown = (event) => { if (event.key === 'Enter') app.nextMatch(); };
byId('passes').onchange = () => app.isPreview && app.preview(true);
byId('target').onchange = () => (app.isPreview ? app.preview(true) : app.findBlockers());
document.onkeydown = (event) => {
  if (event.target.matches('input, select')) return;
  if (event.key === '/') { event.preventDefault(); byId('search').focus(); }
  if (event.key === 'Escape') app.select(null);
  if (event.key.toLowerCase() === 'z' && (event.ctrlKey || event.metaKey)) app.travel(event.shiftKey ? 1 : -1);
};
app.attempt(() => app.start());
