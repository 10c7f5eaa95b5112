// Turns numbers into text, and text into elements. Names are the game's own, and only ever become text.
"use strict";

/** @type {(id: string) => HTMLElement} */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {(id: string) => HTMLInputElement} */
const control = (id) => /** @type {HTMLInputElement} */ (element(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function make(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @type {(value: number, isBytes: boolean) => string} */
function amount(value, isBytes) {
  const [step, units] = isBytes ? [1024, [" B", " KiB", " MiB", " GiB", " TiB"]] : [1000, ["", "k", "M", "G", "T"]];
  const size = Math.abs(value);
  const power = Math.min(Math.floor(Math.log(Math.max(size, 1)) / Math.log(step)), units.length - 1);
  const scaled = size / step ** power;
  const hasFraction = scaled < 99.95 && (power > 0 || !Number.isInteger(scaled));
  return (value < 0 ? "-" : "") + scaled.toFixed(hasFraction ? 1 : 0) + units[power];
}

/** @type {(value: number, isBytes: boolean) => string} */
const signedAmount = (value, isBytes) => (value > 0 ? "+" : "") + amount(value, isBytes);

/** @type {(value: number) => string} */
const wholeNumber = (value) => Math.round(value).toLocaleString("en");

/** @type {(part: number) => string} */
const percent = (part) => `${(100 * part).toFixed(part < 0.0995 ? 1 : 0)}%`;

/** @type {(values: number[]) => number} */
const sumOf = (values) => values.reduce((sum, value) => sum + value, 0);

/** @type {(value: number, least: number, most: number) => number} */
const clamp = (value, least, most) => Math.max(Math.min(value, most), least);

/**
 * How many of these rising values are at most `value`.
 * @type {(values: ArrayLike<number>, value: number) => number}
 */
function countUpTo(values, value) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    [low, high] = values[middle] <= value ? [middle + 1, high] : [low, middle];
  }
  return low;
}

/**
 * Shows some lines beside an element while it is pointed at, touched or focused.
 * @type {(target: HTMLElement, lines: () => string[]) => void}
 */
function explainOnHover(target, lines) {
  const tip = element("tip");
  /** @param {Event} event */
  const show = (event) => {
    tip.replaceChildren(...lines().flatMap((line) => (line ? [make("div", { textContent: line })] : [])));
    tip.hidden = false;
    tip.style.left = "0";
    const box = target.getBoundingClientRect();
    const left = event instanceof PointerEvent ? event.clientX : box.left;
    const isLow = box.bottom + tip.offsetHeight + 8 > innerHeight;
    tip.style.left = `${clamp(left, 0, innerWidth - tip.offsetWidth - 4)}px`;
    tip.style.top = `${Math.max(isLow ? box.top - tip.offsetHeight - 4 : box.bottom + 4, 0)}px`;
  };
  target.onpointerenter = target.onfocus = show;
  target.onpointerleave = target.onblur = () => (tip.hidden = true);
}
