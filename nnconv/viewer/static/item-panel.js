// The side panel of a layer, an input or an output.
// An edit is made from `now`, the item at the edit's turn, since an earlier one may have renamed it.

import { base64Of, button, buttons, faint, field, folded, form, labelled, row, section, upload } from './controls.js';
import { html } from './dom.js';
import { addNode } from './forms.js';
import { statistics } from './statistics.js';
import { counted, shapeText, typeText } from './text.js';

const DTYPES = ['float32', 'float16', 'float64', 'int64', 'int32', 'int8', 'uint8', 'bool'];
const ROLES = {
  __proto__: null,
  Conv: ['weight', 'bias'],
  ConvTranspose: ['weight', 'bias'],
  Dense: ['weight', 'bias'],
  Gemm: ['weight', 'bias'],
  BatchNormalization: ['scale', 'bias', 'mean', 'variance'],
  InstanceNormalization: ['scale', 'bias'],
  LayerNormalization: ['scale', 'bias'],
  Reshape: ['shape'],
};
const MINOR = /(initializer|regularizer|constraint|dropout)$|^(name|dtype|trainable|momentum|seed|synchronized|lora_\w+|renorm_\w+|unit_forget_bias)$/;

/** Some formats name a weight after its layer and its role; in others the place tells the role. */
function roleOf({ kind, name, inputs }, place) {
  const tensor = inputs[place];
  if (!tensor.isWeight) return `input ${place}`;
  if (['/', '.'].some((joint) => tensor.name.startsWith(name + joint))) return tensor.name.slice(name.length + 1);
  return ROLES[kind.split(' + ')[0]]?.[place - 1] ?? `constant ${place}`;
}

const card = (...children) => html('div', { className: 'card' }, children);

export class ItemPanel {
  constructor(view, item) {
    Object.assign(this, { view, item, isEditable: view.isEditable });
    this.edit = (make) => view.session.edit(item, make);
  }

  get content() {
    const { item, view } = this;
    const reason = view.blockerOf(item);
    return [
      html('h2', {}, item.kind),
      faint(item.name),
      reason && html('p', { className: 'blocker' }, reason),
      Boolean(item.quantised) && row('Quantised', item.quantised),
      item.fused.length > 0 && row('Also computes', item.fused.join(', ')),
      item.port ? this.#port() : this.#layer(),
    ];
  }

  #field(label, text, make, properties) {
    return this.isEditable ? field(label, text, (typed) => this.edit((now) => make(now, typed)), properties) : text && row(label, text);
  }

  #button(label, make) {
    return button(label, () => this.edit(make));
  }

  #links(label, items) {
    const link = (item) => button(item.port === 'output' ? `output ${item.name}` : item.name, () => this.view.goTo(item), 'link');
    return items.length > 0 && row(label, items.map(link));
  }

  /** Where a tensor comes from, and who else reads it. */
  #neighbours({ producer, readers }) {
    const isOwn = producer === this.item;
    return [
      this.#links('Made by', producer && !isOwn ? [producer] : []),
      this.#links(isOwn ? 'Read by' : 'Also read by', readers.filter((reader) => reader !== this.item)),
    ];
  }

  #port() {
    const { name, kind, port, inputs, outputs } = this.item;
    const tensor = outputs[0] ?? inputs[0];
    const retype = ({ target: { value: dtype } }) => this.edit((now) => ({ op: 'retype', name: now.name, dtype }));
    const types = [...new Set([tensor.dtype ?? '?', ...DTYPES])].map((dtype) => html('option', {}, dtype));
    return section(kind,
      this.#field('Name', name, (now, text) => ({ op: 'rename', old: now.name, new: text })),
      port === 'input'
        ? this.#field('Shape', tensor.shape?.join(', ') ?? '', (now, shape) => ({ op: 'input_shape', name: now.name, typed: { shape } }))
        : row('Shape', shapeText(tensor)),
      this.isEditable ? labelled('Type', html('select', { onchange: retype }, types)) : row('Type', tensor.dtype ?? '?'),
      this.#neighbours(tensor),
      this.isEditable && [addNode(this.edit, name), buttons(this.#button('Remove', (now) => ({ op: `remove_${port}`, name: now.name })))]);
  }

  #layer() {
    const { attributes, inputs, outputs } = this.item;
    const isMinor = ({ name, text }) => text === '' || MINOR.test(name);
    const setting = (now, name, value) => ({ op: 'set_attribute', node: now.name, name, typed: { value } });
    const attribute = ({ name, text, editable, graph }) => {
      if (graph) return row(name, button(`Open its ${counted(graph.layers.filter(({ port }) => !port).length, 'layer')}`, () => this.view.enter(this.item, name)));
      return editable ? this.#field(name, text, (now, value) => setting(now, name, value), { placeholder: 'not set' }) : row(name, text);
    };
    const remove = (label, mode) => this.#button(label, (now) => ({ op: 'delete', node: now.name, mode }));
    return [
      section('Attributes',
        attributes.filter((own) => !isMinor(own)).map(attribute),
        folded('Other settings', attributes.filter(isMinor).map(attribute)),
        this.isEditable && form('Add an attribute', { Name: '', Value: '' }, (name, value) => this.edit((now) => setting(now, name, value)))),
      section('Inputs', inputs.map((_, place) => this.#input(place))),
      section('Outputs', outputs.map((_, place) => this.#output(place))),
      this.isEditable && section('Layer',
        buttons(remove('Delete and bridge', 'bridge'), remove('Delete alone', 'alone'), remove('Delete with dependents', 'dependents')),
        addNode(this.edit, outputs[0]?.name)),
    ];
  }

  #input(place) {
    const tensor = this.item.inputs[place];
    const rewire = (now, name) => ({ op: 'rewire', node: now.name, input: place, tensor: name });
    return card(
      this.#field(roleOf(this.item, place), tensor.name, rewire, { list: 'tensors' }),
      row('Type', typeText(tensor)),
      this.#neighbours(tensor),
      this.isEditable && tensor.isWeight && tensor.name && this.#weight(place));
  }

  #weight(place) {
    const { name } = this.item.inputs[place];
    const nameOf = (now) => now.inputs[place].name;
    const replace = (file) => this.edit(async (now) => ({ op: 'set_weight', name: nameOf(now), npy: await base64Of(file) }));
    return [
      buttons(upload('Replace from .npy…', replace)),
      statistics(this.view.session, name,
        this.#field('Values', '', (now, values) => ({ op: 'set_weight', name: nameOf(now), typed: { values } })),
        this.#field('Rename', name, (now, text) => ({ op: 'rename', old: nameOf(now), new: text }))),
    ];
  }

  #output(place) {
    const tensor = this.item.outputs[place];
    const nameOf = (now) => now.outputs[place].name;
    return card(
      this.#field('Name', tensor.name, (now, text) => ({ op: 'rename', old: nameOf(now), new: text })),
      row('Type', typeText(tensor)),
      this.#neighbours(tensor),
      this.isEditable && buttons(
        this.#button('Add as output', (now) => ({ op: 'add_output', name: nameOf(now) })),
        this.#button('End here', (now) => ({ op: 'extract', outputs: [nameOf(now)] })),
        this.#button('Start here', (now) => ({ op: 'extract', inputs: [nameOf(now)] }))));
  }
}
