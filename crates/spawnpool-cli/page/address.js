// All that the reader has chosen lives in the address, so that reload, Back and a sent link work.
"use strict";

/**
 * @typedef {object} State
 * @property {"summary" | "explore" | "owners"} tab
 * @property {ViewName} view
 * @property {Range2} range
 * @property {Range2} window What the timeline shows.
 * @property {"total" | "function" | "budget" | "part"} stack
 * @property {string} search
 * @property {"down" | "up"} direction
 * @property {number[]} zoom The functions from the flame graph's root to the one that fills it.
 * @property {TableName} table
 * @property {string} sort A column, after "-" if it is in reverse.
 * @property {string} pick The name of a table, a colon, and the key of a row.
 * @property {boolean} compare
 */

/** @type {State} */
const DEFAULTS = {
  tab: "summary",
  view: "peak",
  range: data.chosen ?? WHOLE_RUN,
  window: WHOLE_RUN,
  stack: "total",
  search: "",
  direction: "down",
  zoom: [],
  table: "lines",
  sort: "share",
  pick: "",
  compare: false,
};

/**
 * What makes no sense for this run gets its default.
 * @returns {State}
 */
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  /** @type {<Word extends string>(key: string, words: Word[]) => Word} */
  const oneOf = (key, words) => words.find((word) => word === given.get(key)) ?? words[0];
  /** @type {(key: string) => number[]} */
  const numbers = (key) => (given.get(key) ? (given.get(key) ?? "").split(",").map(Number) : []);
  /** @type {(key: "range" | "window") => Range2} */
  const range = (key) => {
    const [from, to] = numbers(key).map((position) => clamp(position, 0, data.end));
    return from < to ? [from, to] : DEFAULTS[key];
  };
  const compare = given.get("compare") === "true" && data.baseline !== null;
  return {
    tab: oneOf("tab", ["summary", "explore", "owners"]),
    view: oneOf("view", /** @type {ViewName[]} */ (Object.keys(VIEWS))),
    range: compare ? DEFAULTS.range : range("range"),
    window: range("window"),
    stack: oneOf("stack", [
      "total",
      "function",
      "budget",
      ...(data.readings.length > 0 ? /** @type {const} */ (["part"]) : []),
    ]),
    search: given.get("search") ?? "",
    direction: oneOf("direction", ["down", "up"]),
    zoom: numbers("zoom").filter((id) => Number.isInteger(id) && id >= 0 && id < functions.size),
    table: oneOf("table", /** @type {TableName[]} */ (Object.keys(TABLES))),
    sort: given.get("sort") ?? DEFAULTS.sort,
    pick: given.get("pick") ?? "",
    compare,
  };
}

/** @type {(state: State) => string} */
function addressOf(state) {
  const keys = /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS));
  const chosen = keys.filter((key) => String(state[key]) !== String(DEFAULTS[key]));
  return `#${new URLSearchParams(chosen.map((key) => [key, String(state[key])]))}`.replaceAll("%2C", ",");
}

let state = DEFAULTS;
/** The gesture that made the last change, such as typing. Its further changes make no new step for Back. */
let lastGesture = "";
let unwritten = 0;

/** @type {(changes: Partial<State>, gesture?: string) => void} */
function go(changes, gesture = "") {
  const [before, isFurther] = [addressOf(state), gesture !== "" && gesture === lastGesture];
  state = { ...state, ...changes };
  clearTimeout(unwritten);
  if (isFurther) {
    // A browser ignores a page that changes its address many times a second.
    unwritten = setTimeout(() => history.replaceState(null, "", addressOf(state)), 100);
  } else if (before !== addressOf(state)) {
    history.replaceState(null, "", before);
    history.pushState(null, "", addressOf(state));
  }
  lastGesture = isFurther || before !== addressOf(state) ? gesture : "";
  draw();
}

function followAddress() {
  clearTimeout(unwritten);
  [state, lastGesture] = [readAddress(), ""];
  draw();
}
