// What the page says below the graph: the outcome of the last action, and the edits that are staged.

import { button, buttons, list } from './controls.js';
import { byId, fill, html } from './dom.js';
import { counted } from './text.js';

const paragraph = (text, className = '') => text && html('p', { className }, text);
const notes = (texts) => texts.map((text) => paragraph(`Note: ${text}`, 'note'));
const leftOut = ({ staged }) => staged.length > 0 && paragraph(`It does not include ${counted(staged.length, 'staged edit')}.`, 'note');

export function clear() {
  fill(byId('message'));
}

function show(tone, ...content) {
  byId('message').className = `notice ${tone}`;
  fill(byId('message'), html('button', { className: 'close', ariaLabel: 'Close', onclick: clear }, '×'), content);
}

export const progress = (text) => show('', paragraph(text));

export function refusal(text, { stage, save, dropped } = {}) {
  show('bad',
    paragraph(text),
    dropped > 0 && paragraph('What you asked for after that was not done.'),
    stage && buttons(button('Stage it and go on', stage), button('Discard it', clear)),
    save && [paragraph('Save your edits first, and give the script to nnconv view --script.'), buttons(button('Save the edits', save))]);
}

export function saved(state) {
  show('good', html('strong', {}, `Saved ${counted(state.edits.length, 'edit')} as edits.json.`), leftOut(state));
}

export function exported(report, state) {
  const { passes, fp16 } = state.settings;
  show('good',
    html('strong', {}, `Exported ${report.name}`),
    paragraph(`${counted(state.edits.length, 'edit')}, passes: ${passes || 'none'}${fp16 ? ', float16 weights' : ''}.`, 'faint'),
    leftOut(state), notes(report.notes), html('pre', {}, report.ports.join('\n')));
}

export function verified(result, state, goTo) {
  show(result.matches ? 'good' : 'bad',
    html('strong', {}, `The export ${result.matches ? 'matches' : 'does NOT match'} the model.`),
    result.lines.map((line) => paragraph(line)), leftOut(state), notes(result.notes),
    result.first && buttons(button(`Go to the first layer that diverges, ${result.first}`, () => goTo(result.first))));
}

export function showStaged({ staged, stagedFault }, discard) {
  fill(byId('staged'), staged.length > 0 && [
    html('strong', {}, `${counted(staged.length, 'staged edit')}, not yet in the graph or the export`),
    list(staged),
    paragraph(stagedFault, 'faint'),
    buttons(button('Discard staged edits', discard), html('span', { className: 'faint' }, 'They apply with the next edit that leaves the model valid.')),
  ]);
}
