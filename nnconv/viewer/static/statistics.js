// A weight's statistics, which are asked for when their section opens.

import { folded, isTyped, row } from './controls.js';
import { fill, html } from './dom.js';

function histogram(counts) {
  const tallest = Math.max(...counts, 1);
  return html('div', { className: 'histogram' }, counts.map((count) => {
    const bar = html('i', { title: count });
    bar.style.height = count ? `max(1px, ${(100 * count) / tallest}%)` : 0;
    return bar;
  }));
}

/** `valuesField` gets the values of a small weight. */
export function statistics(session, name, valuesField, ...fields) {
  const figures = html('div', { className: 'figures' });
  const details = folded('Statistics and values', figures, valuesField, fields);
  const show = (found) => {
    if (!found) return;
    fill(figures, histogram(found.histogram), Object.entries(found.summary).map(([label, text]) => row(label, text)));
    const input = valuesField.control;
    input.defaultValue = found.values;
    if (input === document.activeElement && !isTyped(input)) input.select(); // so that typing replaces them
  };
  const explain = (error) => fill(figures, html('p', { className: 'blocker' }, error.message));
  details.addEventListener('toggle', () => session.ask('weight', { name }).then(show, explain), { once: true });
  return details;
}
