// Redraws the side panel without disturbing the user: focus, typing, open sections and scrolling stay.

import { isTyped } from './controls.js';
import { fill } from './dom.js';

function controlsIn(element) {
  const counts = new Map();
  return new Map([...element.querySelectorAll('input, select, button, summary')].map((control) => {
    const label = control.name || control.textContent;
    counts.set(label, (counts.get(label) ?? 0) + 1);
    return [`${counts.get(label)} ${label}`, control];
  }));
}

function carryOver(old, control) {
  if (old.matches('summary')) control.parentElement.open = old.parentElement.open;
  else if (old.type === 'checkbox') control.checked = old.checked;
  else if (old.type === 'text' && isTyped(old)) control.value = old.value;
}

export class Panel {
  constructor(element) {
    this.element = element;
  }

  show(content, isSameSubject) {
    const { element } = this;
    const [before, focused, scrollTop] = [controlsIn(element), document.activeElement, element.scrollTop];
    const hadFocus = element.contains(focused);
    if (hadFocus && isSameSubject) focused.onblur = null; // its text moves to the new field
    fill(element, content);
    if (hadFocus) element.focus({ preventScroll: true });
    for (const [key, control] of isSameSubject ? controlsIn(element) : []) {
      const old = before.get(key);
      if (!old || old.type !== control.type) continue;
      carryOver(old, control);
      if (old !== focused) continue;
      control.focus({ preventScroll: true });
      if (control.type === 'text') control.setSelectionRange(old.selectionStart, old.selectionEnd);
    }
    element.scrollTop = isSameSubject ? scrollTop : 0;
  }
}
