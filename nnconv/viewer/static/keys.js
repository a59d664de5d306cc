// The keyboard: it pans, zooms and walks the graph.

import { byId } from './dom.js';
import { producersOf, readersOf } from './model.js';

export const ZOOM_STEP = 1.3;
const PAN_STEP = 120;
const DIRECTIONS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

/** Up and down follow the lines, and left and right stay in the row. The first step is to the middle of the view. */
function walk(view, [dx, dy]) {
  const { selected, canvas: { boxes, viewport: { area } } } = view;
  const from = boxes.get(selected) ?? { x: area.x + area.width / 2, y: area.y + area.height / 2 };
  const distance = (item) => Math.hypot(boxes.get(item).x - from.x, boxes.get(item).y - from.y);
  let choices = [...boxes.keys()];
  if (selected && dy) choices = dy < 0 ? producersOf(selected) : readersOf(selected);
  if (selected && dx) choices = choices.filter((item) => boxes.get(item).y === from.y && Math.sign(boxes.get(item).x - from.x) === dx);
  if (choices.length) view.goTo(choices.sort((a, b) => distance(a) - distance(b))[0]);
}

function actionOf({ key, shiftKey, ctrlKey, metaKey, altKey, target }, view) {
  const { viewport } = view.canvas;
  const isInField = target.matches('input:not([type=checkbox], [type=file]), select');
  const toGraph = () => byId('graph').focus();
  if (isInField) return key === 'Escape' && toGraph;
  if (ctrlKey || metaKey) {
    const change = { z: shiftKey ? 'redo' : 'undo', y: 'redo' }[key.toLowerCase()];
    return change && (() => view.session.change(change));
  }
  if (altKey) return null;
  const anywhere = {
    '/': () => { byId('search').focus(); byId('search').select(); },
    '?': () => byId('keys').togglePopover(),
    '+': () => viewport.zoom(ZOOM_STEP),
    '=': () => viewport.zoom(ZOOM_STEP),
    '-': () => viewport.zoom(1 / ZOOM_STEP),
    0: () => viewport.fit(),
  };
  if (byId('keys').matches(':popover-open')) return anywhere[key];
  if (target.closest('aside, .notice')) return key === 'Escape' ? toGraph : anywhere[key];
  const direction = DIRECTIONS[key];
  if (direction) return shiftKey ? () => viewport.pan(...direction.map((sign) => -sign * PAN_STEP)) : () => walk(view, direction);
  return {
    ...anywhere,
    Home: () => view.goTo(view.model.items[0]),
    End: () => view.goTo(view.model.items.at(-1)),
    Enter: target === byId('graph') && (() => byId('panel').focus()),
    Escape: () => (view.selected ? view.select(null) : view.leave()),
  }[key];
}

export function connectKeys(view) {
  document.onkeydown = (event) => {
    const action = view.model && actionOf(event, view);
    if (!action) return;
    event.preventDefault();
    action();
  };
}
