// Puts the page together. The server holds the edits, `Session` mirrors them, and `View` shows them.

import { isTyped } from './controls.js';
import { byId } from './dom.js';
import { ZOOM_STEP, connectKeys } from './keys.js';
import { Session } from './session.js';
import { connectToolbar } from './toolbar.js';
import { View } from './view.js';

const session = new Session(() => view.update());
const view = new View(session);

connectToolbar(session, () => view.verify());
connectKeys(view);
byId('colour').onchange = () => view.showFindings();
byId('fit').onclick = () => view.canvas.viewport.fit();
byId('zoom-in').onclick = () => view.canvas.viewport.zoom(ZOOM_STEP);
byId('zoom-out').onclick = () => view.canvas.viewport.zoom(1 / ZOOM_STEP);

// The address of another run differs only in its fragment, for which a browser loads nothing.
addEventListener('hashchange', () => {
  session.isLost = true;
  location.reload();
});
addEventListener('beforeunload', (event) => {
  const isTyping = [...document.querySelectorAll('.entry')].some(isTyped);
  if (isTyping || session.queue.isBusy || (session.isLost && session.hasUnsavedEdits)) event.preventDefault();
});

session.start();
