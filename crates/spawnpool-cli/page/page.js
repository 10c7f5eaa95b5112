// Draws the page for its state, and connects its controls.
"use strict";

/**
 * How a view's figures read. `whole` is what a percentage is of.
 * @typedef {{ show: (value: number) => string, heading: string, isSigned: boolean, whole: number }} Figures
 */

/** What the flame graph and the table were drawn for. A zoom of the timeline leaves them alone. */
let stacksKey = "";

/** @type {(text: string) => boolean} */
const isMatch = (text) => state.search !== "" && text.toLowerCase().includes(state.search.toLowerCase());

/** @type {(sums: Sum[], found: Set<Func>) => Sum[]} */
function withinSearch(sums, found) {
  /** @type {Map<Call, boolean>} */
  const known = new Map();
  /** @type {(call: Call) => boolean} */
  const isFound = (call) =>
    known.get(call) ?? known.set(call, found.has(call.func) || isMatch(call.source)).get(call) === true;
  return state.search === "" ? sums : sums.filter(({ site }) => isMatch(site.owner) || site.calls.some(isFound));
}

/** @type {(sums: Sum[], found: Set<Func>, isNarrowed: boolean) => Row[]} */
function tableRows(sums, found, isNarrowed) {
  // The game has counted each budget's part of the peak, which is better than any sum of samples.
  if (
    state.table === "budgets" &&
    state.view === "peak" &&
    hasReportedPeak(state.range) &&
    !isNarrowed &&
    !state.compare
  ) {
    return rowsOf(data.peak.budgets.map(([path, bytes]) => [ownerLabels(path), bytes]));
  }
  /** @type {[Label[], number][]} */
  const parts = sums.map((sum) => [TABLES[state.table].labels(sum), sum.value]);
  // A function that was searched for has a row, even with nothing in this view.
  const searched = state.table === "functions" ? [...found].map((func) => callLabel({ func, source: "" })) : [];
  return rowsOf([...parts, [searched, 0]]);
}

/** @type {(all: Sum[], shown: Sum[], figures: Figures) => void} */
function drawNarrowing(all, shown, { show }) {
  const [table, key] = pickedRow();
  const labels = table ? withinPick(all).slice(0, 1).flatMap(TABLES[table].labels) : [];
  const picked =
    labels.find((label) => label.key === key)?.name ?? (table === "lines" ? "a line with nothing here" : key);
  const zoomed = zoomedFunction();
  /** @type {[unknown, string, Partial<State>][]} */
  const ways = [
    [state.search, `matching ${state.search}`, { search: "" }],
    [table, picked, { pick: "" }],
    [zoomed, `${state.direction === "up" ? "called by" : "under"} ${zoomed?.short}`, { zoom: [] }],
  ];
  const chips = ways
    .filter(([isOn]) => isOn)
    .map(([, name, undo]) =>
      make("button", {
        id: `undo-${Object.keys(undo)[0]}`,
        textContent: name,
        ariaLabel: `Remove ${name}`,
        onclick: () => go(undo),
      }),
    );
  element("narrowing").replaceChildren(
    ...(chips.length > 0 ? [`Only ${show(totalOf(shown))} is shown: `, ...chips] : []),
  );
}

function drawStacks() {
  const view = VIEWS[state.view];
  const all = state.compare ? sumsOfBothRuns(state.view).flat() : sumsIn(state.view, state.range);
  const isSigned = state.compare || state.view === "growth";
  const about = data.isExact ? "" : "≈ ";
  /** @type {Figures} */
  const figures = {
    show: (value) => (value === 0 ? "" : about) + (isSigned ? signedAmount : amount)(value, view.isBytes),
    heading: state.compare ? "Against the baseline" : view.heading,
    isSigned,
    whole: sumOf(gainsAndLosses(all)) || 1,
  };
  element("range").textContent = rangeName(state.range) + (state.compare ? ", against the baseline" : "");
  element("total").textContent = state.compare
    ? comparisonSentence(state.view)
    : totalSentence(state.view, state.range, all);

  const found = new Set([...functions.values()].filter((func) => isMatch(func.whole) || isMatch(func.short)));
  const inZoom = withinSearch(all, found).filter(isInZoom);
  const shown = withinPick(inZoom);
  focused = focusedFunction();
  drawNarrowing(all, shown, figures);
  drawFlame(shown, figures, (func) => found.has(func) || (func === focused && pickedRow()[0] === "functions"));
  // A table keeps all its rows when one of them is picked.
  const listed = pickedRow()[0] === state.table ? inZoom : shown;
  const isFirst = (/** @type {Row} */ row) =>
    state.table === "functions" && (isMatch(row.label.key) || isMatch(row.label.name));
  drawTable(tableRows(listed, found, listed.length < all.length), figures, isFirst);
}

function setControls() {
  for (const key of /** @type {const} */ (["view", "stack", "direction", "search"])) {
    control(key).value = state[key];
  }
  const [from, to] = state.range;
  control("from").value = String(Math.floor(from));
  control("to").value = String(Math.ceil(to) - 1);
  control("from-mark").value = markAt(from) ? String(from) : "";
  control("to-mark").value = markAt(to) ? String(to) : "";
  control("compare").checked = state.compare;
  control("whole").disabled = isSameRange(state.range, WHOLE_RUN) && isSameRange(state.window, WHOLE_RUN);
  for (const name of Object.keys(TABLES)) {
    element(`table-${name}`).ariaPressed = String(name === state.table);
  }
}

function draw() {
  const focusedId = document.activeElement?.id;
  for (const tab of /** @type {const} */ (["summary", "explore", "owners"])) {
    const link = /** @type {HTMLAnchorElement} */ (element(`to-${tab}`));
    element(tab).hidden = tab !== state.tab;
    [link.href, link.ariaCurrent] = [addressOf({ ...state, tab }), tab === state.tab ? "page" : null];
  }
  if (state.tab === "explore") {
    setControls();
    const key = JSON.stringify([{ ...state, window: 0, stack: 0 }, element("flame").clientWidth]);
    if (key !== stacksKey) {
      stacksKey = key;
      element("tip").hidden = true;
      drawStacks();
    }
    drawTimeline();
  }
  // What had the focus may have been drawn anew, removed or disabled.
  for (const id of focusedId ? [focusedId, "sentence"] : []) {
    if (document.activeElement?.matches("body, :disabled")) {
      document.getElementById(id)?.focus({ preventScroll: true });
    }
  }
}

/**
 * If the other end is on the wrong side of the one that moved, that goes to the end of the run.
 * @type {(side: number, position: number) => void}
 */
function moveRangeEnd(side, position) {
  const [from, to] =
    side === 0
      ? [clamp(position, 0, data.end - 1), state.range[1]]
      : [state.range[0], clamp(position, 0.001, data.end)];
  go({ range: from < to ? [from, to] : side === 0 ? [from, data.end] : [0, to], compare: false });
}

function connectControls() {
  element("view").append(...Object.entries(VIEWS).map(([name, { title }]) => new Option(title, name)));
  for (const key of /** @type {const} */ (["view", "stack", "direction"])) {
    element(key).onchange = () => go({ [key]: control(key).value, ...(key === "direction" && { zoom: [] }) });
  }
  element("search").oninput = () => {
    const search = control("search").value;
    go({ search, ...(state.search === "" && state.table === "lines" && { table: "functions" }) }, "search");
  };
  ["from", "to"].forEach((id, side) => {
    const marks = element(`${id}-mark`);
    element(id).onchange = () =>
      moveRangeEnd(side, control(id).value === "" ? WHOLE_RUN[side] : Math.floor(control(id).valueAsNumber) + side);
    marks.append(
      ...data.marks.map(([name, position]) => new Option(`${name}, at ${tickName(position)}`, String(position))),
    );
    marks.onchange = () => moveRangeEnd(side, Number(control(`${id}-mark`).value || WHOLE_RUN[side]));
    marks.hidden = data.marks.length === 0;
  });
  element("compare").onchange = () => go({ compare: control("compare").checked, range: DEFAULTS.range, pick: "" });
  element("whole").onclick = () => go({ range: WHOLE_RUN, window: WHOLE_RUN, compare: state.compare && !data.chosen });
  element("closer").onclick = () => go({ window: zoomedWindow(0.5) });
  element("further").onclick = () => go({ window: zoomedWindow(2) });
  element("earlier").onclick = () => go({ window: pannedWindow(-0.5) });
  element("later").onclick = () => go({ window: pannedWindow(0.5) });
  element("fit").onclick = () => go({ window: windowFrom(state.range[0], state.range[1] - state.range[0]) });
  for (const [name, { title }] of Object.entries(TABLES)) {
    const onclick = () => go({ table: /** @type {TableName} */ (name), sort: DEFAULTS.sort });
    element("tables").append(make("button", { id: `table-${name}`, textContent: title, onclick }));
  }
  listenToTimeline();
}

connectControls();
window.onhashchange = followAddress;
window.onpageshow = followAddress;
window.onresize = () => draw();
matchMedia("(prefers-color-scheme: dark)").onchange = () => {
  chartsKey = "";
  draw();
};
followAddress();
