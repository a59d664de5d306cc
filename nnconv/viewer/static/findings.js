// What the server works out in the background: blockers, costs and errors. Each holds for one export.

import * as messages from './messages.js';
import { sourceNames } from './model.js';
import { amount } from './text.js';

/** Errors are shaded over this many powers of ten below the tolerance. */
const DECADES = 4;

function byShare(items, valueOf, unit, legend) {
  const values = items.map((item) => [item, valueOf(item)]).filter(([, value]) => value > 0);
  const most = values.reduce((found, [, value]) => Math.max(found, value), 0);
  const total = values.reduce((sum, [, value]) => sum + value, 0);
  const share = (percent) => (percent < 0.1 ? '' : ` · ${Number(percent.toPrecision(2))}%`);
  const shade = (value) => ({ heat: Math.sqrt(value / most), text: amount(value, unit) + share((100 * value) / total) });
  return { shades: new Map(values.map(([item, value]) => [item, shade(value)])), ends: ['0', amount(most, unit)], legend: legend(amount(total, unit)) };
}

export class Findings {
  isVerifying = false;
  #asked = new Map();
  #answers = new Map();

  constructor(session, onChange) {
    Object.assign(this, { session, onChange });
  }

  /** The answer if it has come. The first call asks for it. */
  #answer(name, key) {
    if (this.#answers.get(name)?.key === key) return this.#answers.get(name).answer;
    if (this.#asked.get(name) === key) return null;
    this.#asked.set(name, key);
    const failed = (error) => (error.kind === 'lost' ? null : { message: error.message, layers: [] });
    this.session.ask(name).catch(failed).then((answer) => {
      if (this.#asked.get(name) !== key) return;
      this.#asked.delete(name);
      if (!answer) return;
      this.#answers.set(name, { key, answer });
      this.onChange();
    });
    return null;
  }

  get blockers() {
    return this.#answer('blockers', this.session.state.exportKey) ?? { message: '', layers: [] };
  }

  blockerOf(item) {
    return this.blockers.layers.find(([name]) => sourceNames(item).includes(name))?.[1];
  }

  get verification() {
    const result = this.#answers.get('verify');
    return result?.exportKey === this.session.state.exportKey ? result : null;
  }

  /** It starts after the actions before it, but later ones need not wait. */
  verify(onResult) {
    const { session } = this;
    session.queue.add(() => {
      this.isVerifying = true;
      messages.progress('Running the export and the model…');
      this.onChange();
      session.ask('verify').then((result) => {
        if (!result) return messages.refusal('The model changed while it was being verified. Verify it again.');
        this.#answers.set('verify', result);
        return onResult(result);
      }, (error) => session.fail(error)).finally(() => {
        this.isVerifying = false;
        this.onChange();
      });
    });
  }

  /** Null where boxes keep the colours of their kinds. */
  shading(measure, items) {
    if (measure === 'bytes') {
      const bytes = (item) => [...new Set(item.weights)].reduce((sum, weight) => sum + weight.bytes, 0);
      return byShare(items, bytes, 'B', (total) => `${total} of weights in all`);
    }
    if (measure === 'cost') return this.#byCost(items);
    return measure === 'error' && this.verification ? this.#byError(items) : null;
  }

  #byCost(items) {
    const { exportKey, settings } = this.session.state;
    const costs = this.#answer('costs', `${exportKey} ${settings.preview}`);
    if (!costs?.assumed) return { shades: new Map(), legend: costs?.message ?? 'Counting…' };
    const assumed = Object.entries(costs.assumed).map(([name, size]) => `${name} = ${size}`).join(', ');
    return byShare(items, (item) => costs.layers[item.id], '', (total) => `${total} multiply-adds in all${assumed && `, with ${assumed}`}`);
  }

  #byError(items) {
    const { layers, tolerance } = this.verification;
    const errors = new Map(layers.map(([name, error]) => [name, error ?? Infinity]));
    const shades = new Map();
    for (const item of items.filter(({ port }) => !port)) {
      const error = Math.max(...sourceNames(item).map((name) => errors.get(name) ?? -1));
      const heat = Math.min(Math.max(1 + Math.log10(error / tolerance) / DECADES, 0), 1) || 0;
      if (error >= 0) shades.set(item, { heat, text: `error ${error === Infinity ? '∞' : error && error.toExponential(1)}` });
    }
    return { shades, ends: [tolerance / 10 ** DECADES, tolerance].map((end) => end.toExponential(0)), legend: 'Relative error, up to the tolerance' };
  }
}
