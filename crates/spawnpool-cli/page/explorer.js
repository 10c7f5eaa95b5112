// The page's timeline, flame graph and tables. Names are the game's own, and only ever become text.
"use strict";
/* global uPlot, d3, flamegraph, MEASURES, sumSites, buildTree, rankFunctions, rankBudgets, rankRelatives */

const MOST_ROWS = 25;

/** @type {(id: string) => HTMLElement} */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {(id: string) => HTMLInputElement} */
const control = (id) => /** @type {HTMLInputElement} */ (element(id));

/** @type {Explored} */
const data = JSON.parse(element("data").textContent ?? "");
/** @type {[number, number]} */
const WHOLE_RUN = [0, data.cells.length];
const state = {
  slices: WHOLE_RUN,
  /** The function whose callers and callees are shown. */
  chosen: "",
  /** @type {Map<string, keyof Row>} */
  orders: new Map(),
};

/** @type {(value: number, isBytes: boolean) => string} */
function amount(value, isBytes) {
  const [step, units] = isBytes ? [1024, [" B", " KiB", " MiB", " GiB", " TiB"]] : [1000, ["", "k", "M", "G", "T"]];
  const power = Math.min(Math.floor(Math.log(Math.max(value, 1)) / Math.log(step)), units.length - 1);
  const scaled = value / step ** power;
  return scaled.toFixed(power > 0 && scaled < 99.95 ? 1 : 0) + units[power];
}

/** @type {(time: number) => string} */
const moment = (time) => (data.hasFrames ? String(time) : `${time / 1000} s`);

/** @type {(id: string, rows: Row[], show: (value: number) => string, columns: ("own" | "total")[]) => void} */
function fillTable(id, rows, show, columns) {
  const [table, order] = [/** @type {HTMLTableElement} */ (element(id)), state.orders.get(id) ?? columns[0]];
  rows.sort((a, b) =>
    order === "own" || order === "total" ? b[order] - a[order] || b.total - a.total : a.name.localeCompare(b.name),
  );
  table.replaceChildren();
  const head = table.insertRow();
  for (const key of /** @type {(keyof Row)[]} */ (["name", ...columns])) {
    const [cell, button] = [document.createElement("th"), document.createElement("button")];
    cell.ariaSort = key !== order ? "none" : key === "name" ? "ascending" : "descending";
    button.textContent = key;
    button.onclick = () => {
      state.orders.set(id, key);
      draw(false);
    };
    head.appendChild(cell).append(button);
  }
  for (const row of rows.slice(0, MOST_ROWS)) {
    const [line, name] = [table.insertRow(), document.createElement(id === "budgets" ? "span" : "button")];
    name.textContent = row.name;
    name.title = `${row.name}\n${row.source}`;
    const source = Object.assign(document.createElement("small"), { textContent: row.source.split(/[/\\]/).pop() });
    line.insertCell().append(name, source);
    columns.forEach((key) => line.insertCell().append(show(row[key])));
    if (id !== "budgets") {
      name.onclick = () => {
        state.chosen = row.name;
        draw(false);
        element("relatives").scrollIntoView({ block: "nearest" });
      };
    }
  }
}

/** @type {(sums: Sum[], show: (value: number) => string, isMatch: (text: string) => boolean) => void} */
function drawFlame(sums, show, isMatch) {
  const root = buildTree(data, sums, control("direction").value === "callees");
  /** @type {(name: string) => number} */
  const hue = (name) => 15 + ([...name].reduce((sum, letter) => sum + letter.charCodeAt(0), 0) % 35);
  const graph = flamegraph()
    .width(element("flame").clientWidth)
    .cellHeight(19)
    .minFrameSize(2)
    .inverted(true)
    .sort(true)
    .transitionDuration(0)
    .setColorMapper(({ data: { name } }) => (isMatch(name) ? "#8fd0ff" : `hsl(${hue(name)} 85% 72%)`))
    .setLabelHandler(({ data: { name, value } }) => `${name}: ${show(value)}`)
    .setDetailsHandler((text) => (element("pointed").textContent = text ?? "Click a function to zoom in."));
  element("flame").replaceChildren();
  if (root.value > 0) {
    d3.select("#flame").datum(root).call(graph);
  }
}

/** @param {boolean} withFlame */
function draw(withFlame = true) {
  const [measure, wanted] = [MEASURES[Number(control("measure").value)], control("search").value.toLowerCase()];
  /** @type {(text: string) => boolean} */
  const isMatch = (text) => wanted !== "" && text.toLowerCase().includes(wanted);
  /** @type {(value: number) => string} */
  const show = (value) => amount(value, measure.isBytes);
  /** @type {(sums: Sum[]) => string} */
  const total = (sums) => show(sums.reduce((all, sum) => all + sum.value, 0));
  const [all, matches] = [sumSites(data, measure, state.slices), data.places.map((place) => place.some(isMatch))];
  const sums = all.filter((sum) => wanted === "" || isMatch(sum.owner) || sum.stack.some((place) => matches[place]));

  const [from, to] = state.slices.map((slice) => data.borders[slice]);
  const range = data.hasFrames ? `Frames ${from} to ${to - 1}` : `${moment(from)} to ${moment(to)}`;
  const isWhole = state.slices === WHOLE_RUN || measure.since === "peak";
  element("range").textContent = isWhole ? "The whole run" : data.hasFrames && to === from + 1 ? `Frame ${from}` : range;
  element("total").textContent = wanted === "" ? `${total(all)} in all` : `${total(sums)} of ${total(all)} match`;
  if (withFlame) {
    drawFlame(sums, show, isMatch);
  }
  fillTable("functions", rankFunctions(data, sums), show, ["own", "total"]);
  fillTable("budgets", rankBudgets(sums), show, ["own", "total"]);
  element("relatives").hidden = state.chosen === "";
  element("callers-title").textContent = `Callers of ${state.chosen}`;
  element("callees-title").textContent = `Callees of ${state.chosen}`;
  fillTable("callers", rankRelatives(data, sums, state.chosen, 1), show, ["total"]);
  fillTable("callees", rankRelatives(data, sums, state.chosen, -1), show, ["total"]);
}

/**
 * Widens a range to whole slices, marks it on the charts, and shows what is in it.
 * @type {(from: number, to: number) => void}
 */
function choose(from, to) {
  const first = Math.max(data.borders.findLastIndex((border) => border <= from), 0);
  const end = data.borders.findLastIndex((border) => border < to) + 1;
  state.slices = [Math.min(first, WHOLE_RUN[1] - 1), Math.min(Math.max(end, first + 1), WHOLE_RUN[1])];
  markRange();
  draw();
}

function markRange() {
  for (const chart of charts) {
    const [left, right] = state.slices.map((slice) => chart.valToPos(data.borders[slice], "x"));
    const width = state.slices === WHOLE_RUN ? 0 : Math.max(right - left, 3);
    chart.setSelect({ left, width, top: 0, height: chart.over.clientHeight }, false);
  }
}

/** @type {(id: string, isBytes: boolean, series: [string, string, number[]][]) => import("uplot")} */
function newChart(id, isBytes, series) {
  const axis = { stroke: "#888", grid: { stroke: "#8883", width: 1 }, ticks: { show: false } };
  /** @type {(value: number | null) => string} */
  const show = (value) => (value === null ? "" : amount(value, isBytes));
  const steps = [...Array(45).keys()].map((power) => 2 ** power);
  // Frame 0 holds the start-up, whose calls would flatten all others.
  const top = Math.max(1, ...series[0][2].slice(!isBytes && data.hasFrames && series[0][2].length > 1 ? 1 : 0));
  const chart = new uPlot(
    {
      width: element(id).clientWidth,
      height: isBytes ? 190 : 140,
      cursor: { y: false, drag: { x: true, setScale: false } },
      scales: { x: { time: false, range: [0, data.borders[WHOLE_RUN[1]]] }, y: { range: [0, 1.05 * top] } },
      axes: [
        { ...axis, size: 28, values: (_, times) => times.map((time) => (Number.isInteger(time) ? moment(time) : "")) },
        { ...axis, size: 76, values: (_, values) => values.map(show), ...(isBytes && { incrs: steps }) },
      ],
      series: [
        { label: data.hasFrames ? "frame" : "time", value: (_, time) => (time === null ? "" : moment(time)) },
        ...series.map(([label, stroke]) => ({
          label,
          stroke,
          fill: `${stroke}30`,
          points: { show: false },
          paths: uPlot.paths.stepped?.({ align: 1 }),
          value: (/** @type {unknown} */ _, /** @type {number | null} */ value) => show(value),
        })),
      ],
      hooks: {
        setSelect: [
          (own) => {
            const { left, width } = own.select;
            // The chart is still in its own handler, and would undo the mark.
            setTimeout(() => (width > 0 ? choose(own.posToVal(left, "x"), own.posToVal(left + width, "x")) : markRange()));
          },
        ],
      },
    },
    // A last point gives the last column its width.
    [
      [...data.columns[0], Math.max(data.borders[WHOLE_RUN[1] - 1], (data.columns[0].at(-1) ?? 0) + 1)],
      ...series.map(([, , values]) => [...values, values.at(-1) ?? 0]),
    ],
    element(id),
  );
  chart.over.ondblclick = () => {
    state.slices = WHOLE_RUN;
    markRange();
    draw();
  };
  return chart;
}

const charts = [
  newChart("bytes", true, [
    ["most bytes", "#d55e00", data.columns[2]],
    ["live bytes", "#0072b2", data.columns[1]],
  ]),
  newChart("calls", false, [[data.hasFrames ? "calls in a frame" : "calls a second", "#009e73", data.columns[3]]]),
];

element("measure").append(...MEASURES.map(({ title }, at) => new Option(title, String(at))));
for (const id of ["measure", "direction", "search"]) {
  element(id).oninput = () => draw();
}
for (const button of document.querySelectorAll("button")) {
  const frame = Number(button.dataset.frame);
  if (!Number.isNaN(frame)) {
    button.onclick = () => {
      choose(frame, frame + 1);
      element("bytes").scrollIntoView();
    };
  }
}
window.onresize = () => {
  charts.forEach((chart) => chart.setSize({ width: element("flame").clientWidth, height: chart.height }));
  markRange();
  draw();
};
draw();
