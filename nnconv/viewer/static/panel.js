// The side panel: what is known about the selection, and a control for each edit.

import { button, exactJson, html, shapeText } from './dom.js';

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
const TRAINING_ONLY = /(initializer|regularizer|constraint|dropout)$|^(trainable|momentum|seed|synchronized|lora_\w+|renorm_\w+|unit_forget_bias)$/;

/** JSON, numbers with commas between them, or else plain text. */
function parsed(text) {
  for (const spelling of [text, `[${text}]`]) {
    try { return exactJson(spelling); } catch { /* try the next */ }
  }
  return text;
}

const spelt = (value) => (typeof value === 'string' && parsed(value) === value ? value : JSON.stringify(value));
const names = (text) => (text.trim() ? text.split(',').map((name) => name.trim()) : []);
const sizes = (text) => names(text.replaceAll('×', ',')).map((size) => (/^-?\d+$/.test(size) ? Number(size) : size));
const row = (label, control) => html('label', { className: 'row' }, html('span', { className: 'faint' }, label), control);
const section = (title, ...children) => children.flat().some(Boolean) && [html('h3', {}, title), children];
const buttons = (...children) => html('div', { className: 'buttons' }, children);
const typeText = (tensor) => `${tensor.dtype ?? '?'} ${shapeText(tensor)}`;

const folded = (title, children) => children.length > 0 && html('details', {}, html('summary', {}, title), children);

/** Keras names a weight after its layer and its role; in other formats the place tells the role. */
function role(kind, node, tensor, place) {
  if (!tensor.weight) return `input ${place}`;
  if (tensor.name.startsWith(`${node}/`)) return tensor.name.slice(node.length + 1);
  return ROLES[kind.split(' + ')[0]]?.[place - 1] ?? `constant ${place}`;
}

function field(label, value, onChange, list) {
  const input = html('input', { defaultValue: value, title: value.slice(0, 400), onchange: () => onChange(input.value) });
  if (list) input.setAttribute('list', list);
  return row(label, input);
}

function form(title, fields, submit) {
  const inputs = Object.entries(fields).map(([label, value]) =>
    [label, html('input', typeof value === 'boolean' ? { type: 'checkbox', checked: value } : { value })]);
  const onsubmit = (event) => {
    event.preventDefault();
    submit(...inputs.map(([, input]) => (input.type === 'checkbox' ? input.checked : input.value)));
  };
  return html('details', {}, html('summary', {}, title),
    html('form', { onsubmit }, inputs.map(([label, input]) => row(label, input)), buttons(html('button', {}, 'Apply'))));
}

function upload(label, onData) {
  const input = html('input', { type: 'file', accept: '.npy' });
  input.onchange = () => {
    const reader = new FileReader();
    reader.onload = () => onData(reader.result.slice(reader.result.indexOf(',') + 1));
    reader.readAsDataURL(input.files[0]);
  };
  return row(label, input);
}

export class Panel {
  constructor(element, app) {
    this.element = element;
    this.app = app;
    this.edit = (op, fields = {}) => app.edit({ op, ...fields });
  }

  show(item) {
    const content = html('fieldset', { disabled: this.app.isPreview }, item ? this.#item(item) : this.#model());
    Object.assign(content.style, { border: 0, margin: 0, padding: 0, minWidth: 0 });
    const options = this.app.model.tensors.filter((tensor) => tensor.name).map(({ name }) => html('option', { value: name }));
    this.element.replaceChildren(content, html('datalist', { id: 'tensors' }, item ? options : []));
  }

  /** After a refusal, fields show the model again, and forms keep what was typed. */
  revert() {
    for (const input of this.element.querySelectorAll('input')) if (!input.form) input.value = input.defaultValue;
    for (const select of this.element.querySelectorAll('select')) select.selectedIndex = 0;
  }

  /** A preview cannot be edited, so its fields are plain text. */
  #field(label, value, ...editing) {
    return this.app.isPreview ? row(label, value) : field(label, value, ...editing);
  }

  #model() {
    const { model, items, history, blockers } = this.app;
    const ports = (kind) => items.filter((item) => item.kind === kind).map((item) =>
      html('div', { className: 'row' }, button(item.name, () => this.app.select(item, true)), typeText(model.tensors[item.outputs[0] ?? item.inputs[0]])));
    const blocker = ([name, reason]) => html('div', { className: 'row blocker' },
      button(name, () => this.app.select(items.find((item) => item.name === name) ?? null, true)), reason);
    const described = (edit) => html('li', {}, Object.values(edit).map((part) => spelt(part).slice(0, 40)).join(' '));
    return [
      html('h2', {}, model.file),
      html('div', { className: 'faint' }, `${model.format}, ${this.app.layerCount} layers`),
      section('Blocks the target', blockers.layers.length ? blockers.layers.map(blocker)
        : blockers.message && html('div', { className: 'blocker' }, blockers.message.slice(0, 1500))),
      section('Inputs', ports('Input')),
      section('Outputs', ports('Output')),
      section('Edit the model',
        field('Batch size', '', (text) => this.edit('batch', { size: sizes(text)[0] ?? '' })),
        this.#addNode(''),
        form('Add an input', { Name: '', Shape: '1, 3', Type: 'float32' }, (name, shape, dtype) => this.edit('add_input', { name, shape: sizes(shape), dtype })),
        this.#addWeight(),
        form('Extract a subgraph', { Inputs: '', Outputs: '' }, (inputs, outputs) => this.edit('extract', { inputs: names(inputs), outputs: names(outputs) })),
        buttons(button('Store inferred shapes', () => this.edit('infer_shapes')), button('Clean up', () => this.edit('clean')))),
      section('Edits', history.edits.length > 0 && html('ol', {}, history.edits.map(described))),
      section('Metadata', Object.entries(model.metadata).map(([key, value]) => row(key, spelt(value).slice(0, 400)))),
    ];
  }

  #addNode(input) {
    const fields = { Op: '', Name: '', Inputs: input, Outputs: '', Attributes: '{}', Domain: '', 'Custom op: type': '', 'Custom op: shape': '', 'Splice in': Boolean(input) };
    return form(input ? 'Add a node after this' : 'Add a node', fields, (type, name, inputs, outputs, attributes, domain, dtype, shape, splice) =>
      this.edit('add_node', { type, name, inputs: names(inputs), outputs: names(outputs), attributes: parsed(attributes), domain, splice,
        ...(dtype && { dtype, shape: sizes(shape) }) }));
  }

  #addWeight() {
    const details = form('Add a weight', { Name: '', Values: '[0.0]', Type: 'float32' }, (name, values, dtype) =>
      this.edit('add_weight', { name, values: parsed(values), dtype }));
    details.append(upload('Or from .npy', (npy) => this.edit('add_weight', { name: details.querySelector('input').value, npy })));
    return details;
  }

  #item(item) {
    const reason = this.app.blockers.layers.find(([name]) => name === item.name)?.[1];
    return [
      html('h2', {}, item.kind),
      html('div', { className: 'faint' }, item.name),
      reason && html('div', { className: 'blocker' }, reason),
      item.fused.length > 0 && row('Also computes', item.fused.join(', ')),
      item.kind === 'Input' || item.kind === 'Output' ? this.#port(item) : this.#layer(item),
    ];
  }

  #port({ name, kind, inputs, outputs }) {
    const tensor = this.app.model.tensors[outputs[0] ?? inputs[0]];
    const isInput = kind === 'Input';
    const types = [...new Set([tensor.dtype ?? '?', ...DTYPES])].map((dtype) => html('option', {}, dtype));
    const type = html('select', { onchange: () => this.edit('retype', { name, dtype: type.value }) }, types);
    return section(kind,
      field('Name', name, (text) => this.edit('rename', { old: name, new: text })),
      isInput ? field('Shape', tensor.shape?.join(', ') ?? '', (text) => this.edit('input_shape', { name, shape: sizes(text) })) : row('Shape', shapeText(tensor)),
      row('Type', type),
      this.#addNode(name),
      buttons(button('Remove', () => this.edit(isInput ? 'remove_input' : 'remove_output', { name }))));
  }

  #layer({ name: node, kind, attributes, inputs, outputs }) {
    const { tensors, format } = this.app.model;
    const isMinor = ([name, value]) => format === 'keras' && (value === null || name === 'name' || name === 'dtype' || TRAINING_ONLY.test(name));
    const attribute = ([name, value]) => this.#field(name, spelt(value), (text) => setAttribute(name, text));
    const entries = Object.entries(attributes);
    const setAttribute = (name, text) => this.edit('set_attribute', { node, name, value: text === '' ? null : parsed(text) });
    const remove = (label, mode) => button(label, () => this.edit('delete', { node, mode }));
    return [
      section('Attributes',
        entries.filter((entry) => !isMinor(entry)).map(attribute),
        folded('Training and other settings', entries.filter(isMinor).map(attribute)),
        form('Add an attribute', { Name: '', Value: '' }, setAttribute)),
      section('Inputs', inputs.map((index, input) => html('div', { className: 'card' },
        this.#field(role(kind, node, tensors[index], input), tensors[index].name, (tensor) => this.edit('rewire', { node, input, tensor }), 'tensors'),
        row('Type', typeText(tensors[index])),
        tensors[index].weight && tensors[index].name && !this.app.isPreview && this.#weight(tensors[index].name)))),
      section('Outputs', outputs.map((index) => tensors[index]).map((tensor) => html('div', { className: 'card' },
        field('Name', tensor.name, (text) => this.edit('rename', { old: tensor.name, new: text })),
        row('Type', typeText(tensor)),
        buttons(
          button('Add as output', () => this.edit('add_output', { name: tensor.name })),
          button('End here', () => this.edit('extract', { outputs: [tensor.name] })),
          button('Start here', () => this.edit('extract', { inputs: [tensor.name] })))))),
      section('Layer',
        buttons(remove('Delete and bridge', 'bridge'), remove('Delete alone', 'alone'), remove('Delete with dependents', 'dependents')),
        this.#addNode(tensors[outputs[0]]?.name ?? '')),
    ];
  }

  #weight(name) {
    const details = html('details', {}, html('summary', {}, 'Statistics and values'));
    details.addEventListener('toggle', async () => {
      details.append(upload('From .npy', (npy) => this.edit('set_weight', { name, npy })));
      const found = await this.app.statistics(name);
      if (!found) return;
      const tallest = Math.max(...found.histogram, 1);
      const bars = found.histogram.map(() => html('i'));
      bars.forEach((bar, i) => { bar.style.height = `${(100 * found.histogram[i]) / tallest}%`; });
      details.append(html('div', { className: 'histogram' }, bars),
        ...Object.entries(found.summary).map(([key, value]) => row(key, spelt(typeof value === 'number' && value % 1 ? Number(value.toPrecision(6)) : value))),
        field('Rename', name, (text) => this.edit('rename', { old: name, new: text })),
        field('Values', found.values === null ? '' : spelt(found.values), (text) => this.edit('set_weight', { name, values: parsed(text) })));
    }, { once: true });
    return details;
  }
}
