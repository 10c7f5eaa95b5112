// The two charts over time. A drag chooses a range, a click a frame, and the wheel or two fingers zoom.
"use strict";

/** They stay apart under colour blindness, and show on white and on black. */
const COLOURS = ["#3b8fd4", "#e69f00", "#1aa67a", "#cc79a7", "#8f74d0", "#7fcbf2", "#c9bd2e", "#b0714a"];
const [SPIKE_COLOUR, OTHERS_COLOUR, AXIS_COLOUR] = ["#e2622b", "#999999", "#858585"];
const NARROWEST_WINDOW = data.hasFrames ? 1 : 10;

/** @type {import("uplot")[]} */
let charts = [];
/** What they were drawn for. */
let chartsKey = "";
/**
 * The positions that the steps lie between, and the name and values of each entry in the legend.
 * @type {{ edges: number[], entries: { label: HTMLElement, values: number[], highest: number, isBytes: boolean }[] }}
 */
let drawn = { edges: [], entries: [] };

/** @type {(from: number, length: number) => Range2} */
function windowFrom(from, length) {
  const width = clamp(length, Math.min(NARROWEST_WINDOW, data.end), data.end);
  const start = clamp(Math.round(from * 1000) / 1000, 0, data.end - width);
  return [start, Math.min(Math.round((start + width) * 1000) / 1000, data.end)];
}

/** @type {(factor: number, around?: number) => Range2} */
function zoomedWindow(factor, around) {
  const [[from, to], middle] = [state.window, (state.range[0] + state.range[1]) / 2];
  const fixed = around ?? (from <= middle && middle <= to ? middle : (from + to) / 2);
  const length = clamp((to - from) * factor, NARROWEST_WINDOW, data.end);
  return windowFrom(fixed - ((fixed - from) * length) / (to - from), length);
}

/** @type {(part: number) => Range2} */
const pannedWindow = (part) =>
  windowFrom(state.window[0] + part * (state.window[1] - state.window[0]), state.window[1] - state.window[0]);

/**
 * The frame there, or in a run with none the stretch between two readings.
 * @type {(position: number) => Range2}
 */
function frameAt(position) {
  const tick = clamp(Math.floor(position), 0, data.end - 1);
  const column = countUpTo(columns.starts, tick) - 1;
  return data.hasFrames
    ? [tick, tick + 1]
    : [columns.starts[column], Math.min(columns.starts[column + 1] ?? data.end, data.end)];
}

/** @type {(one: number, other: number) => Range2} */
function rangeBetween(one, other) {
  const nearby = (state.window[1] - state.window[0]) / 200;
  const [from, to] = [Math.min(one, other), Math.max(one, other)].map((position, side) => {
    const marks = data.marks.map((mark) => mark[1]).sort((a, b) => Math.abs(a - position) - Math.abs(b - position));
    return Math.abs(marks[0] - position) < nearby ? marks[0] : frameAt(position)[side];
  });
  /** @type {Range2} */
  const range = from < to ? [from, to] : frameAt(one);
  return data.hasFrames && to - from > 20 * data.slices.width ? inWholeSlices(range) : range;
}

/** @type {(range: Range2) => void} */
function shadeRange(range) {
  for (const chart of charts) {
    const [left, right] = range.map((position) => chart.valToPos(clamp(position, ...state.window), "x"));
    const isShown = !isSameRange(range, WHOLE_RUN) && range[1] > state.window[0] && range[0] < state.window[1];
    chart.setSelect(
      { left, width: isShown ? Math.max(right - left, 3) : 0, top: 0, height: chart.over.clientHeight },
      false,
    );
  }
}

/** @type {(chart: import("uplot")) => void} */
function drawMarks(chart) {
  const [{ ctx, bbox }, scale] = [chart, devicePixelRatio];
  let free = 0;
  ctx.save();
  ctx.fillStyle = getComputedStyle(document.body).color;
  [ctx.font, ctx.textAlign, ctx.textBaseline] = [`${11 * scale}px sans-serif`, "left", "bottom"];
  for (const [name, position] of data.marks.filter(([, at]) => at >= state.window[0] && at <= state.window[1])) {
    const left = chart.valToPos(position, "x", true);
    ctx.globalAlpha = 0.45;
    ctx.fillRect(left, bbox.top - 3 * scale, scale, bbox.height + 3 * scale);
    ctx.globalAlpha = 1;
    if (left >= free) {
      ctx.fillText(name, left, bbox.top - 2 * scale);
      free = left + ctx.measureText(name).width + 8 * scale;
    }
  }
  ctx.restore();
}

/**
 * Frame 0 holds the start-up, whose calls would flatten all others.
 * @type {(calls: number[], edges: number[]) => number}
 */
const ceilingOfCalls = (calls, edges) =>
  Math.max(1, ...calls.slice(data.hasFrames && edges[0] < 1 && edges.at(-1) !== 1 ? countUpTo(edges, 0.999) : 0));

/**
 * The bands come from the bottom up, each with its colour.
 * @type {(id: string, isBytes: boolean, bands: [string, number[], string][]) => import("uplot")}
 */
function newChart(id, isBytes, bands) {
  const [{ edges }, holder] = [drawn, element(id)];
  let below = edges.slice(1).map(() => 0);
  const tops = bands.map(([, values]) => (below = values.map((value, step) => value + below[step])));
  const ceiling = isBytes ? Math.max(1, ...below) : ceilingOfCalls(below, edges);
  const axis = {
    stroke: AXIS_COLOUR,
    grid: { stroke: "#8883", width: 1 },
    ticks: { show: false },
    font: "11px sans-serif",
  };
  const incrs = isBytes
    ? [...Array(50).keys()].map((power) => 2 ** power)
    : [...Array(36).keys()].map((at) => [1, 2, 5][at % 3] * 10 ** Math.floor(at / 3));
  const options = {
    width: holder.clientWidth,
    height: holder.clientHeight,
    padding: /** @type {[number, number, number, number]} */ ([isBytes ? 16 : 6, 24, isBytes ? 6 : 0, 0]),
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false, y: false }, sync: { key: "time" } },
    scales: { x: { time: false, range: state.window }, y: { range: /** @type {Range2} */ ([0, 1.03 * ceiling]) } },
  };
  return new uPlot(
    {
      ...options,
      axes: [
        {
          ...axis,
          size: isBytes ? 0 : 20,
          gap: 0,
          space: 70,
          values: (_, ticks) => ticks.map((tick) => (Number.isInteger(tick) && !isBytes ? tickName(tick) : "")),
        },
        {
          ...axis,
          size: 66,
          gap: 2,
          space: 22,
          incrs,
          values: (_, values) => values.map((value) => amount(value, isBytes)),
        },
      ],
      // The highest is painted first, and each lower one over it.
      series: [
        {},
        ...bands.toReversed().map(([, , fill]) => ({
          fill,
          width: 0,
          points: { show: false },
          paths: uPlot.paths.stepped?.({ align: 1 }),
        })),
      ],
      hooks: { draw: isBytes ? [drawMarks] : [] },
    },
    // A last point gives the last step its width.
    [edges, ...tops.toReversed().map((values) => [...values, values.at(-1) ?? 0])],
    holder,
  );
}

function drawTimeline() {
  const [width, [from, to]] = [element("bytes").clientWidth, state.window];
  const key = [width, element("bytes").clientHeight, state.window, state.stack].join();
  if (key !== chartsKey) {
    chartsKey = key;
    const step = Math.max(Math.ceil(((to - from) * 2) / width), 1);
    const first = Math.floor(from / step);
    const edges = Array.from({ length: Math.ceil(to / step) - first + 1 }, (_, at) => (first + at) * step);
    /** @type {[string, number[], string][]} */
    const bands = stackedValues(state.stack, edges).map(([name, values], at) => [
      name,
      values,
      name === "all others"
        ? OTHERS_COLOUR
        : state.stack === "total" && at > 0
          ? SPIKE_COLOUR
          : COLOURS[at % COLOURS.length],
    ]);
    const [calls] = valuesInSteps(oneBand("", columns.starts.slice(0, -1), columns.mostCalls), edges);
    const cutOff = calls[0] > 1.03 * ceilingOfCalls(calls, edges) ? " (start-up is cut off)" : "";
    /** @type {[string, number[], string]} */
    const callBand = [`calls in one ${data.hasFrames ? "frame" : "second"}${cutOff}`, calls, "#5f8a8b"];
    const entries = [...bands, callBand].map((band) => ({
      label: make("b"),
      values: band[1],
      highest: Math.max(...band[1], state.stack === "part" ? highestOfPart(band[0], state.window) : 0),
      isBytes: band !== callBand,
    }));
    drawn = { edges, entries };
    const legend = [...bands, callBand].map(([name, , colour], at) => {
      const swatch = make("i");
      swatch.style.background = colour;
      return make("li", {}, swatch, make("span", { textContent: name }), entries[at].label);
    });
    element("legend").replaceChildren(make("li", { id: "pointed" }), ...legend);
    charts.forEach((chart) => chart.destroy());
    charts = [newChart("bytes", true, bands), newChart("calls", false, [callBand])];
  }
  // A new chart has its size only after this task.
  queueMicrotask(() => shadeRange(state.range));
  fillLegend(null);
}

/**
 * With no position, each entry has its most in the window.
 * @type {(position: number | null) => void}
 */
function fillLegend(position) {
  const step = clamp(countUpTo(drawn.edges, position ?? 0) - 1, 0, drawn.edges.length - 2);
  const stretch = rangeName([drawn.edges[step], Math.min(drawn.edges[step + 1], data.end)]);
  const isEstimated = !data.isExact && (state.stack === "function" || state.stack === "budget");
  element("pointed").textContent =
    `${position === null ? "Highest in view" : stretch}${isEstimated ? ", estimated" : ""}:`;
  for (const { label, values, highest, isBytes } of drawn.entries) {
    label.textContent = amount(position === null ? highest : values[step], isBytes);
  }
}

/** 1 if the arrows move the range's end, and -1 if its start. */
let movingSide = 1;

/** @type {(event: KeyboardEvent) => Partial<State> | undefined} */
function timelineKey({ key, shiftKey }) {
  const [[from, to], sign] = [state.range, Number(key === "ArrowRight") - Number(key === "ArrowLeft")];
  if (sign !== 0) {
    // With Shift, the end that moved first goes on moving, as in a selection of text.
    movingSide = !shiftKey || isSameRange(state.range, frameAt(from)) ? sign : movingSide;
    const [moving, fixed] =
      movingSide > 0 ? [frameAt(to - 0.001), frameAt(from)] : [frameAt(from), frameAt(to - 0.001)];
    const isWhole = isSameRange(state.range, WHOLE_RUN);
    const next = frameAt(isWhole ? state.window[0] : sign > 0 ? moving[1] : moving[0] - 1);
    /** @type {Range2} */
    const range = shiftKey && !isWhole ? [Math.min(fixed[0], next[0]), Math.max(fixed[1], next[1])] : next;
    const [start, end] = state.window;
    const isInView = next[0] >= start && next[1] <= end;
    return {
      range,
      compare: false,
      window: isInView ? state.window : windowFrom(next[0] - (end - start) / 2, end - start),
    };
  }
  /** @type {Record<string, Partial<State>>} */
  const others = {
    "+": { window: zoomedWindow(0.5) },
    "-": { window: zoomedWindow(2) },
    PageUp: { window: pannedWindow(-0.5) },
    PageDown: { window: pannedWindow(0.5) },
    Home: { window: WHOLE_RUN, range: WHOLE_RUN },
  };
  return others[key === "=" ? "+" : key];
}

function listenToTimeline() {
  const area = element("timeline");
  /** @type {(left: number) => number} */
  const partAt = (left) => {
    const box = charts[0].over.getBoundingClientRect();
    return clamp((left - box.left) / box.width, 0, 1);
  };
  /** @type {(left: number) => number} */
  const positionAt = (left) => state.window[0] + partAt(left) * (state.window[1] - state.window[0]);
  /**
   * Where each finger came down, and the position that it holds.
   * @type {Map<number, { start: number, left: number, position: number }>}
   */
  const pointers = new Map();
  let isPinching = false;
  area.onpointerdown = ({ pointerId, clientX, button }) => {
    if (button === 0) {
      area.setPointerCapture(pointerId);
      pointers.set(pointerId, { start: clientX, left: clientX, position: positionAt(clientX) });
      isPinching = pointers.size > 1;
    }
  };
  area.onpointermove = ({ pointerId, clientX }) => {
    const [own, [one, other]] = [pointers.get(pointerId), pointers.values()];
    fillLegend(positionAt(clientX));
    if (own) {
      own.left = clientX;
    }
    if (other && partAt(one.left) !== partAt(other.left)) {
      const length = Math.abs((one.position - other.position) / (partAt(one.left) - partAt(other.left)));
      go({ window: windowFrom(one.position - partAt(one.left) * length, length) }, "zoom");
    } else if (own && !isPinching) {
      shadeRange(rangeBetween(own.position, positionAt(clientX)));
    }
  };
  area.onpointerup = ({ pointerId, clientX }) => {
    const own = pointers.get(pointerId);
    pointers.delete(pointerId);
    if (own && !isPinching) {
      const isClick = Math.abs(clientX - own.start) < 5;
      go({
        range: isClick ? tallestFrameNear(own.position) : rangeBetween(own.position, positionAt(clientX)),
        compare: false,
      });
    }
  };
  area.onpointercancel = ({ pointerId }) => {
    pointers.delete(pointerId);
    shadeRange(state.range);
  };
  area.onpointerleave = () => fillLegend(null);
  area.ondblclick = () => go({ range: WHOLE_RUN, window: WHOLE_RUN });
  area.onwheel = (event) => {
    event.preventDefault();
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    const isPan = event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY);
    go(
      {
        window: isPan
          ? pannedWindow(sideways / 800)
          : zoomedWindow(2 ** (event.deltaY / 240), positionAt(event.clientX)),
      },
      "zoom",
    );
  };
  area.onkeydown = (event) => {
    const changes = event.ctrlKey || event.altKey || event.metaKey ? undefined : timelineKey(event);
    if (changes) {
      event.preventDefault();
      go(changes, "keys");
    }
  };
}

/**
 * A step of the chart may have many frames, and shows the highest. That is the one which a click on it means.
 * @type {(position: number) => Range2}
 */
function tallestFrameNear(position) {
  const step = clamp(countUpTo(drawn.edges, position) - 1, 0, drawn.edges.length - 2);
  const [first, last] = [drawn.edges[step], drawn.edges[step + 1] - 1].map(
    (tick) => countUpTo(columns.starts, tick) - 1,
  );
  let tallest = first;
  for (let at = first; at <= last; at++) {
    tallest = columns.peak[at] > columns.peak[tallest] ? at : tallest;
  }
  return frameAt(first === last ? position : columns.starts[tallest]);
}
