// The forms for edits that have several fields.

import { base64Of, buttons, form, upload } from './controls.js';

const names = (text) => (text.trim() ? text.split(',').map((name) => name.trim()) : []);

/** `edit` takes a function that makes the edit. */
export function addNode(edit, input = '') {
  const fields = { Op: '', Name: '', Inputs: input, Outputs: '', Attributes: '{}', Domain: '', 'Custom op: type': '', 'Custom op: shape': '', 'Splice in': Boolean(input) };
  return form(input ? 'Add a node after this' : 'Add a node', fields, (type, name, inputs, outputs, attributes, domain, dtype, shape, splice) => edit(() => ({
    op: 'add_node', type, name, inputs: names(inputs), outputs: names(outputs), domain, splice,
    ...(dtype && { dtype }), typed: { attributes, ...(dtype && { shape }) },
  })));
}

export const addInput = (edit) => form('Add an input', { Name: '', Shape: '1, 3', Type: 'float32' },
  (name, shape, dtype) => edit(() => ({ op: 'add_input', name, dtype, typed: { shape } })));

export function addWeight(edit) {
  const details = form('Add a weight', { Name: '', Values: '[0.0]', Type: 'float32' },
    (name, values, dtype) => edit(() => ({ op: 'add_weight', name, dtype, typed: { values } })));
  details.append(buttons(upload('Or from .npy…', (file) => {
    const name = details.querySelector('input').value;
    edit(async () => ({ op: 'add_weight', name, npy: await base64Of(file) }));
  })));
  return details;
}

export const extract = (edit) => form('Extract a subgraph', { Inputs: '', Outputs: '' },
  (inputs, outputs) => edit(() => ({ op: 'extract', inputs: names(inputs), outputs: names(outputs) })));
