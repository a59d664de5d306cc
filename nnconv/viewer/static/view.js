// Shows the session. All that it owns is where the user is looking: the subgraph and the selection.

import { Canvas } from './canvas.js';
import { button, faint } from './controls.js';
import { byId, fill, html } from './dom.js';
import { Findings } from './findings.js';
import { ItemPanel } from './item-panel.js';
import * as messages from './messages.js';
import { modelPanel } from './model-panel.js';
import { Model } from './model.js';
import { Panel } from './panel.js';
import { Search } from './search.js';
import { counted } from './text.js';
import { showToolbar } from './toolbar.js';

export class View {
  model = null;
  selected = null;
  /** The subgraphs that are open, outermost first: each with its `owner`, `attribute` and `model`. */
  trail = [];
  canvas = new Canvas(byId('graph'), byId('overview'), (item) => this.select(item));
  #panel = new Panel(byId('panel'));
  #search = new Search(this);
  #wasPreview = false;
  #shownBlockers = '';

  constructor(session) {
    this.session = session;
    this.findings = new Findings(session, () => this.showFindings());
  }

  get isEditable() {
    return !this.session.state.settings.preview && !this.trail.length;
  }

  /** The session has a new state. */
  update() {
    const { state, model } = this.session;
    const isOtherGraph = !this.model || this.trail.length > 0 || state.settings.preview !== this.#wasPreview;
    const earlier = this.trail[0]?.owner ?? this.selected;
    const selected = earlier && (model.find(earlier) ?? (isOtherGraph ? model.named(earlier.name) : null));
    this.#wasPreview = state.settings.preview;
    this.trail = [];
    showToolbar(state);
    messages.showStaged(state, () => this.session.change('discard'));
    this.#show(selected, isOtherGraph);
  }

  enter(owner, attribute) {
    this.trail.push({ owner, attribute, model: new Model(owner.attributes.find(({ name }) => name === attribute).graph) });
    this.#show(null, true);
  }

  /** Back out to a depth of subgraphs. */
  leave(depth = this.trail.length - 1) {
    if (this.trail.length) this.#show(this.trail.splice(depth)[0].owner, true);
  }

  select(item, isSameSubject = item === this.selected) {
    this.selected = item;
    this.canvas.select(item);
    this.#search.showPlace();
    this.#showPanel(isSameSubject);
    byId('graph').ariaLabel = item ? `The graph, at ${item.kind} ${item.name}` : 'The graph';
  }

  goTo(item) {
    this.select(item);
    if (item) this.canvas.viewport.reveal(this.canvas.boxes.get(item));
  }

  blockerOf(item) {
    return this.trail.length ? undefined : this.findings.blockerOf(item);
  }

  verify() {
    this.findings.verify((result) => {
      byId('colour').value = 'error';
      messages.verified(result, this.session.state, (name) => {
        this.leave(0);
        this.goTo(this.model.named(name));
      });
    });
  }

  showFindings() {
    const { findings } = this;
    const colour = byId('colour');
    colour.querySelector('[value=error]').disabled = !findings.verification;
    if (colour.value === 'error' && !findings.verification) colour.value = 'kind';
    colour.disabled = this.trail.length > 0;
    byId('verify').disabled = findings.isVerifying;

    const { shades, ends, legend } = (!colour.disabled && findings.shading(colour.value, this.model.items)) || {};
    this.canvas.shade(shades);
    fill(byId('legend'), ends && html('span', { className: 'scale' }, ends[0], html('i'), ends[1]), legend);
    this.canvas.mark('blocked', (item) => Boolean(this.blockerOf(item)));
    if (findings.blockers.message !== this.#shownBlockers) this.#showPanel(true);
  }

  #show(selected, isOtherGraph) {
    const isSameSubject = !isOtherGraph && Boolean(selected) === Boolean(this.selected);
    this.model = this.trail.at(-1)?.model ?? this.session.model;
    this.canvas.draw(this.model);
    if (isOtherGraph) this.canvas.viewport.start(this.canvas.boxes.get(this.model.items[0]));
    if (isOtherGraph && selected) this.canvas.viewport.reveal(this.canvas.boxes.get(selected));
    this.select(selected, isSameSubject);
    this.#search.update();
    this.showFindings();
    this.#showWhere();
  }

  #showPanel(isSameSubject) {
    const { selected, model } = this;
    const names = selected?.inputs.length && this.isEditable ? model.tensors.filter(({ name }) => name) : [];
    const choices = html('datalist', { id: 'tensors' }, names.map(({ name }) => html('option', { value: name })));
    this.#shownBlockers = this.findings.blockers.message;
    this.#panel.show([selected ? new ItemPanel(this, selected).content : modelPanel(this), choices], isSameSubject);
  }

  #showWhere() {
    const { file, edits, settings: { preview, passes, target } } = this.session.state;
    const places = [file, ...this.trail.map(({ owner, attribute }) => `${owner.name}: ${attribute}`)];
    fill(byId('trail'), this.trail.length > 0 && [places.slice(0, -1).map((place, depth) => [button(place, () => this.leave(depth), 'link'), faint('›')]), places.at(-1)]);
    const mode = preview ? `, after the passes (${passes}) for ${target}. Turn Preview off to edit` : '';
    byId('status').textContent = `${counted(this.model.layers.length, 'layer')}, ${counted(edits.length, 'edit')}${mode}.`;
  }
}
