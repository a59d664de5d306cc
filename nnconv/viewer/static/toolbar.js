// The controls at the top, which show the server's settings and history.

import { isTyped, onEntry, onFile } from './controls.js';
import { byId, html } from './dom.js';

export function connectToolbar(session, verify) {
  const configure = (settings) => session.change('configure', () => settings);
  for (const name of ['undo', 'redo', 'reset']) byId(name).onclick = () => session.change(name);
  byId('preview').onclick = () => session.change('configure', () => ({ preview: !session.state.settings.preview }));
  byId('target').onchange = ({ target }) => configure({ target: target.value });
  byId('fp16').onchange = ({ target }) => configure({ fp16: target.checked });
  onEntry(byId('passes'), (passes) => configure({ passes: passes.trim() }));
  onFile(byId('load'), (file) => session.loadScript(file));
  byId('script').onclick = () => session.saveScript();
  byId('export').onclick = () => session.export();
  byId('verify').onclick = verify;
}

export function showToolbar({ file, targets, settings, edits, canUndo, canRedo }) {
  document.title = `${file} – nnconv`;
  byId('file').textContent = byId('file').title = file;
  if (!byId('target').length) byId('target').append(...targets.map((name) => html('option', {}, name)));
  byId('target').value = settings.target;
  byId('fp16').checked = settings.fp16;
  if (!isTyped(byId('passes'))) byId('passes').value = byId('passes').defaultValue = settings.passes;
  byId('preview').ariaPressed = settings.preview;
  byId('undo').disabled = !canUndo;
  byId('redo').disabled = !canRedo;
  byId('reset').disabled = edits.length === 0;
}
