// The side panel while nothing is selected.

import { button, buttons, faint, field, list, row, section } from './controls.js';
import { html } from './dom.js';
import * as forms from './forms.js';
import { counted, typeText } from './text.js';

export function modelPanel(view) {
  const { model, session, findings: { blockers } } = view;
  const { file, format, notes, edits, metadata, settings } = session.state;
  const linked = (name, item, text, className = '') => html('div', { className: `row ${className}` }, button(name, () => view.goTo(item), 'link'), html('div', {}, text));
  const ports = (side) => model.items.filter(({ port }) => port === side).map((item) => linked(item.name, item, typeText(item.outputs[0] ?? item.inputs[0])));
  const ends = [section('Inputs', ports('input')), section('Outputs', ports('output'))];
  if (view.trail.length) return [html('h2', {}, view.trail.at(-1).attribute), faint(`subgraph, ${counted(model.layers.length, 'layer')}`), ends];

  const edit = (make) => session.edit(null, make);
  const blocked = blockers.layers.map(([name, reason]) => linked(name, model.named(name), reason, 'blocker'));
  return [
    html('h2', {}, file),
    faint(`${format}, ${counted(model.layers.length, 'layer')}`),
    notes.map((note) => html('p', { className: 'note' }, note)),
    section(`Blocks ${settings.target}`, blocked.length ? blocked : blockers.message && html('p', { className: 'blocker' }, blockers.message.slice(0, 1500))),
    ends,
    view.isEditable && section('Edit the model',
      field('Batch size', '', (size) => edit(() => ({ op: 'batch', typed: { size } })), { placeholder: '4, or a name for a free size' }),
      forms.addNode(edit), forms.addInput(edit), forms.addWeight(edit), forms.extract(edit),
      buttons(button('Store inferred shapes', () => edit(() => ({ op: 'infer_shapes' }))), button('Clean up', () => edit(() => ({ op: 'clean' }))))),
    section('Edits', list(edits)),
    section('Metadata', Object.entries(metadata).map(([key, text]) => row(key, text.length > 400 ? `${text.slice(0, 400)}…` : text))),
  ];
}
