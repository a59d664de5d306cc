// Numbers, shapes and names as text that fits its place.

const WORD = /[^\p{L}\p{N}]*(?:\p{Lu}?\p{Ll}+|\p{L}+|\p{N}+|$)/gu;
const MAX_WORDS = 60;
const SIZE_NAME = /^\w{1,10}$/;

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`;
export const shapeText = ({ shape }) => (shape ? shape.join('×') || 'scalar' : '?');
export const typeText = (tensor) => `${tensor.dtype ?? '?'} ${shapeText(tensor)}`;

/** Without formulas, which the panel has room for. */
export const briefShape = ({ shape }) => shapeText({ shape: shape?.map((size) => (SIZE_NAME.test(size) ? size : '?')) });

export function amount(number, unit = '') {
  const power = Math.min(Math.floor(Math.log10(Math.max(Number(number.toPrecision(3)), 1)) / 3), 4);
  return `${Number((number / 1000 ** power).toPrecision(3))} ${['', 'k', 'M', 'G', 'T'][power]}${unit}`.trim();
}

/** Measures and shortens text in one of the style sheet's fonts. */
export class Fitter {
  #widths = new Map();
  #ruler = document.createElement('canvas').getContext('2d');

  constructor(font) {
    this.#ruler.font = `${font} system-ui, sans-serif`;
  }

  width(text) {
    if (!this.#widths.has(text)) this.#widths.set(text, this.#ruler.measureText(text).width);
    return this.#widths.get(text);
  }

  /** Cut in the middle. */
  cut(text, room) {
    if (this.width(text) <= room) return text;
    const letters = [...text];
    const keeping = (count) => `${letters.slice(0, count >> 1).join('')}…${letters.slice(letters.length - count + (count >> 1)).join('')}`;
    let count = Math.min(Math.floor((letters.length * room) / this.width(text)) + 2, letters.length - 1);
    while (count > 0 && this.width(keeping(count)) > room) count -= 1;
    return keeping(count);
  }

  /** As many whole entries as fit, since part of a number reads as another number. */
  list(entries, room) {
    for (let count = Math.min(entries.length, 6); count > 0; count--) {
      const text = entries.slice(0, count).join(', ') + (count < entries.length ? ', …' : '');
      if (this.width(text) <= room) return text;
    }
    return this.cut(entries[0] ?? '', room);
  }

  /** A long name first loses the words that tell it from no other name, or that most names share. */
  names(names, room) {
    const root = { count: names.length, next: new Map() };
    const paths = names.map((name) => {
      let before = root;
      return name.match(WORD).filter(Boolean).map((word) => {
        if (!before.next.has(word)) before.next.set(word, { word, before, count: 0, next: new Map() });
        before = before.next.get(word);
        before.count += 1;
        return before;
      });
    });
    return paths.map((path) => {
      const words = path.map(({ word }) => word);
      const text = () => words.join('').replace(/…+/g, '…');
      for (const [i, { count, before }] of path.slice(0, MAX_WORDS).entries()) {
        if (this.width(text()) <= room) break;
        if (count === before.count || count > names.length / 2) words[i] = '…';
      }
      return this.cut(text(), room);
    });
  }
}
