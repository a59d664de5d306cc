// The parts that panels and messages are made of.

import { html } from './dom.js';

export const button = (text, onclick, className = '') => html('button', { type: 'button', className, onclick: () => onclick() }, text);
export const buttons = (...children) => html('div', { className: 'buttons' }, children);
export const faint = (text) => html('span', { className: 'faint' }, text);
export const row = (label, ...content) => html('div', { className: 'row' }, faint(label), html('div', {}, content));
export const list = (texts) => texts.length > 0 && html('ol', {}, texts.map((text) => html('li', {}, text)));
export const section = (title, ...children) => children.flat(Infinity).some(Boolean) && [html('h3', {}, title), children];
export const folded = (title, ...children) => children.flat(Infinity).some(Boolean) && html('details', {}, html('summary', {}, title), children);

export function labelled(label, control) {
  control.name = control.ariaLabel = label;
  return html('label', { className: 'row' }, faint(label), control);
}

export const isTyped = (input) => input.value !== input.defaultValue;

/** What was typed counts on Enter and on leaving the field, and Escape takes it back. */
export function onEntry(input, enter) {
  const commit = () => {
    if (!isTyped(input)) return;
    input.defaultValue = input.value;
    enter(input.value);
  };
  input.classList.add('entry');
  input.onkeydown = ({ key, isComposing }) => {
    if (key === 'Enter' && !isComposing) commit();
    if (key === 'Escape') input.value = input.defaultValue;
  };
  // A field stays the active element while another window is in front.
  input.onblur = () => { if (document.activeElement !== input) commit(); };
  return input;
}

export function field(label, text, enter, { list: choices, ...properties } = {}) {
  const input = html('input', { defaultValue: text, title: text.slice(0, 400), spellcheck: false, autocomplete: 'off', ...properties });
  if (choices) input.setAttribute('list', choices);
  return labelled(label, onEntry(input, enter));
}

/** `fields` gives each label its first text, or a checkbox its state. */
export function form(title, fields, submit) {
  const rows = Object.entries(fields).map(([label, value]) =>
    labelled(label, html('input', typeof value === 'boolean' ? { type: 'checkbox', defaultChecked: value } : { defaultValue: value, autocomplete: 'off' })));
  const onsubmit = (event) => {
    event.preventDefault();
    submit(...rows.map(({ control }) => (control.type === 'checkbox' ? control.checked : control.value)));
  };
  return folded(title, html('form', { onsubmit }, rows, buttons(html('button', {}, 'Apply'))));
}

export function onFile(input, take) {
  input.onchange = () => {
    const [file] = input.files;
    input.value = ''; // so that the same file can be chosen again
    if (file) take(file);
  };
  return input;
}

export const upload = (label, take) => html('label', { className: 'button' }, label, onFile(html('input', { type: 'file', accept: '.npy', name: label }), take));

export function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(',') + 1));
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}
