// The series that the timeline stacks, and their values in each step of a window.
"use strict";

/**
 * `values[band][at]` holds from `starts[at]` on. Where several fall in one step, that with the highest total shows,
 * so that no spike is lost.
 * @typedef {{ names: string[], starts: ArrayLike<number>, totals: ArrayLike<number>, values: ArrayLike<number>[] }} Bands
 */

const MOST_BANDS = 7;

/**
 * Each slice has its samples' high, and the live bytes that it leaves from its end on.
 * One sample can stand for more than a small owner ever held, so no band passes its entry in `ceilings`.
 * @type {(nameOf: (site: Site) => string, ceilings?: Map<string, number>) => Bands}
 */
function sampledBands(nameOf, ceilings) {
  /** @type {Map<string, number>} */
  const numbers = new Map();
  const groupOf = sites.map((site) => {
    const name = site.holding === "mappings" ? "" : nameOf(site);
    return name === "" ? -1 : (numbers.get(name) ?? numbers.set(name, numbers.size).size - 1);
  });
  /** @type {(groups: number[], count: number, visit: (slice: number, live: Float64Array, touched: number[], isHigh: boolean) => void) => void} */
  const walk = (groups, count, visit) => {
    const live = new Float64Array(count);
    data.slices.cells.forEach((cells, slice) => {
      for (const isHigh of [true, false]) {
        const touched = [];
        for (let at = 0; at < cells.length; at += CELL.length) {
          const [group, atHigh] = [groups[cells[at]], cells[at + CELL.changeAtHigh]];
          if (group >= 0) {
            live[group] += isHigh ? atHigh : cells[at + CELL.change] - atHigh;
            touched.push(group);
          }
        }
        visit(slice, live, touched, isHigh);
      }
    });
  };
  const most = new Float64Array(numbers.size);
  walk(groupOf, numbers.size, (_, live, touched) =>
    touched.forEach((group) => (most[group] = Math.max(most[group], live[group]))),
  );
  const largest = [...numbers]
    .filter(([, group]) => most[group] > 0)
    .sort((a, b) => most[b[1]] - most[a[1]])
    .slice(0, MOST_BANDS);
  const bandOf = groupOf.map((group) => largest.findIndex(([, own]) => own === group));
  /** @type {number[][]} */
  const [starts, totals, ...values] = [[], [], ...largest.map(() => [])];
  walk(bandOf, largest.length, (slice, live, _, isHigh) => {
    const { starts: all, highs } = data.slices;
    const start = isHigh ? all[slice] : sliceAround(all[slice])[1];
    if (isHigh || start !== all[slice + 1]) {
      starts.push(start);
      totals.push(isHigh ? highs[slice] : sumOf([...live]));
      live.forEach((bytes, band) => values[band].push(Math.min(bytes, ceilings?.get(largest[band][0]) || Infinity)));
    }
  });
  return { names: largest.map(([name]) => name), starts, totals, values };
}

/** @type {(name: string, starts: ArrayLike<number>, values: ArrayLike<number>) => Bands} */
const oneBand = (name, starts, values) => ({ names: [name], starts, totals: values, values: [values] });

/** @returns {Bands} */
function partBands() {
  const parts = data.parts.filter(([, bytes]) => bytes.some((own) => own > 0));
  const totals = data.readings.map((_, at) => sumOf(parts.map(([, bytes]) => bytes[at])));
  return { names: parts.map(([name]) => name), starts: data.readings, totals, values: parts.map(([, bytes]) => bytes) };
}

/**
 * A part may be at its highest where the total is not, and a step of the chart shows only the highest total.
 * @type {(name: string, window: Range2) => number}
 */
function highestOfPart(name, [from, to]) {
  const bytes = data.parts.find((part) => part[0] === name)?.[1] ?? [];
  return Math.max(0, ...bytes.filter((_, at) => data.readings[at] >= from && data.readings[at] < to));
}

/** @type {Record<State["stack"], () => Bands[]>} */
const STACKINGS = {
  total: () => [
    oneBand(data.hasFrames ? "live at the end of a frame" : "live", columns.starts.slice(0, -1), columns.live),
  ],
  // A wrapper's caller says more than the wrapper.
  function: () => [sampledBands((site) => (site.holding === "rest" ? "" : (site.line.calls.at(-1)?.func.short ?? "")))],
  budget: () => [
    sampledBands((site) => site.owner, new Map(data.ownerPeaks)),
    ...data.unsampled.map(([name, points]) =>
      oneBand(
        name,
        points.map((point) => point[0]),
        points.map((point) => point[1]),
      ),
    ),
  ],
  part: () => [partBands()],
};
/** @type {Map<string, Bands[]>} */
const knownStackings = new Map();

/**
 * For each band, its value in each step between these edges.
 * @type {(bands: Bands, edges: number[]) => number[][]}
 */
function valuesInSteps({ starts, totals, values }, edges) {
  const shown = edges.slice(1).map((end, step) => {
    let highest = countUpTo(starts, edges[step]) - 1;
    for (let at = highest + 1; at < starts.length && starts[at] < end; at++) {
      highest = highest < 0 || totals[at] > totals[highest] ? at : highest;
    }
    return highest;
  });
  return values.map((band) => shown.map((at) => Math.max(band[at] ?? 0, 0)));
}

/**
 * The bands from the bottom up, each with its own values. The last fills the gap up to what the game counted.
 * @type {(stack: State["stack"], edges: number[]) => [string, number[]][]}
 */
function stackedValues(stack, edges) {
  const all = knownStackings.get(stack) ?? STACKINGS[stack]();
  knownStackings.set(stack, all);
  /** @type {[string, number[]][]} */
  const bands = all.flatMap((own) =>
    valuesInSteps(own, edges).map((values, at) => /** @type {[string, number[]]} */ ([own.names[at], values])),
  );
  if (stack === "part" || (data.isFiltered && stack !== "total")) {
    return bands;
  }
  const [counted] = valuesInSteps(oneBand("", columns.starts.slice(0, -1), columns.peak), edges);
  const together = counted.map((_, step) => sumOf(bands.map(([, values]) => values[step])));
  // The samples are estimates, and must not come to more than was counted.
  bands.forEach(([, values]) =>
    values.forEach((value, step) => (values[step] = value * Math.min(counted[step] / together[step] || 0, 1))),
  );
  const gap = counted.map((bytes, step) => Math.max(bytes - together[step], 0));
  if (stack === "budget" && bands.length === 1 && data.peak.budgets.length <= 1) {
    return [[bands[0][0], counted]];
  }
  return [...bands, [stack === "total" ? "live only briefly, on top of that" : "all others", gap]];
}
