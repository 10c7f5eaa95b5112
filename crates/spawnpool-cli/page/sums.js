// What each stack has in a view of a range, and the sentence that sums it up.
"use strict";

/**
 * @typedef {{ site: Site, line: string, value: number }} Sum `line` is the key of its line.
 * @typedef {{ title: string, heading: string, isBytes: boolean, isFlow: boolean }} View
 */

/** @type {Record<ViewName, View>} */
const VIEWS = {
  peak: { title: "Bytes live at the peak", heading: "At the peak", isBytes: true, isFlow: false },
  live: { title: "Bytes live at the end", heading: "Live", isBytes: true, isFlow: false },
  growth: { title: "Growth: bytes gained and freed", heading: "Change", isBytes: true, isFlow: false },
  bytes: { title: "Bytes allocated", heading: "Allocated", isBytes: true, isFlow: true },
  calls: { title: "Calls that allocate", heading: "Calls", isBytes: false, isFlow: true },
  temporary: {
    title: `Calls freed within ${data.hasFrames ? "their frame" : "16 ms"}`,
    heading: "Calls",
    isBytes: false,
    isFlow: true,
  },
};
/** Where each figure is among a cell's numbers. */
const CELL = { calls: 1, bytes: 2, temporary: 3, change: 4, changeAtHigh: 5, length: 6 };

/** @type {(position: number) => number} */
const slicesBefore = (position) => countUpTo(data.slices.starts, position - 1e-6);

/** @type {(values: number[], slice: number, figure: number, factor?: number) => void} */
function addSlice(values, slice, figure, factor = 1) {
  const cells = data.slices.cells[slice];
  for (let at = 0; at < cells.length; at += CELL.length) {
    values[cells[at]] += factor * cells[at + figure];
  }
}

/**
 * The slice in which the samples were highest, or -1 if they never rose above the range's start.
 * @type {(range: Range2) => number}
 */
function highestSlice(range) {
  const [first, end] = inWholeSlices(range).map(slicesBefore);
  let highest = -1;
  for (let slice = first; slice < end; slice++) {
    highest = highest < 0 || data.slices.highs[slice] > data.slices.highs[highest] ? slice : highest;
  }
  return highest;
}

/** @type {(range: Range2) => boolean} */
const hasReportedPeak = (range) => isSameRange(range, data.chosen ?? WHOLE_RUN);

/** @type {(view: ViewName, range: Range2) => number[]} */
function siteValues(view, range) {
  if (view === "peak" && hasReportedPeak(range)) {
    return data.stacks.reported.peak;
  }
  // The report has fitted these to the game's count.
  if (view === "growth" && data.chosen && isSameRange(range, data.chosen)) {
    return data.stacks.reported.growth;
  }
  const [values, [first, end]] = [sites.map(() => 0), inWholeSlices(range).map(slicesBefore)];
  if (view === "peak") {
    const highest = highestSlice(range);
    for (let slice = 0; slice < (highest < 0 ? first : highest + 1); slice++) {
      addSlice(values, slice, slice === highest ? CELL.changeAtHigh : CELL.change);
    }
  } else if (view === "live" || view === "growth") {
    for (let slice = view === "live" ? 0 : first; slice < end; slice++) {
      addSlice(values, slice, CELL.change);
    }
  } else {
    for (let slice = first; slice < end; slice++) {
      // A slice that reaches past the range counts for its part.
      const [from, to] = sliceAround(data.slices.starts[slice]);
      addSlice(values, slice, CELL[view], (Math.min(to, range[1]) - Math.max(from, range[0])) / (to - from));
    }
  }
  const leftOut = view === "peak" ? "mappings" : "rest";
  return values.map((value, at) => (sites[at].holding === leftOut ? 0 : value));
}

/** @type {(view: ViewName, range: Range2) => Sum[]} */
const sumsIn = (view, range) =>
  siteValues(view, range).flatMap((value, at) => (value ? [{ site: sites[at], line: sites[at].line.key, value }] : []));

/** @type {(view: ViewName) => boolean} */
const comparesByFrame = (view) =>
  VIEWS[view].isFlow && !!data.stacks.reported.frames && !!data.baseline?.reported.frames;

/**
 * This run's figures, and the baseline's below 0.
 * @type {(view: ViewName) => [Sum[], Sum[]]}
 */
function sumsOfBothRuns(view) {
  /** @type {(stacks: StacksData, own: Site[], sign: number) => Sum[]} */
  const of = ({ reported }, own, sign) => {
    const factor = sign / (comparesByFrame(view) ? (reported.frames ?? 1) : 1);
    return reported[view].flatMap((value, at) =>
      value ? [{ site: own[at], line: own[at].line.keyAcrossRuns, value: factor * value }] : [],
    );
  };
  return [of(data.stacks, sites, 1), of(data.baseline ?? data.stacks, baselineSites, -1)];
}

/** @type {(sums: Sum[]) => number} */
const totalOf = (sums) => sumOf(sums.map((sum) => sum.value));

/**
 * What the lines that rose gained, and what the others lost.
 * @type {(sums: Sum[]) => [number, number]}
 */
function gainsAndLosses(sums) {
  /** @type {Map<string, number>} */
  const lines = new Map();
  sums.forEach(({ line, value }) => lines.set(line, (lines.get(line) ?? 0) + value));
  const changes = [...lines.values()];
  return [sumOf(changes.filter((change) => change > 0)), -sumOf(changes.filter((change) => change < 0))];
}

/** @type {(view: ViewName) => string} */
function comparisonSentence(view) {
  const [now, before] = sumsOfBothRuns(view);
  /** @type {(value: number) => string} */
  const show = (value) => amount(value, VIEWS[view].isBytes);
  const [[more, less], each] = [gainsAndLosses([...now, ...before]), comparesByFrame(view) ? " in each frame" : ""];
  const unit = VIEWS[view].isBytes ? "" : " calls";
  const net = signedAmount(more - less, VIEWS[view].isBytes);
  return `${show(totalOf(now))}${unit}${each}, where the baseline has ${show(-totalOf(before))}. Red has ${show(more)} more and blue ${show(less)} less, a net of ${net}.`;
}

/**
 * The game's own count where there is one, and what the samples make of it.
 * @type {(view: ViewName, range: Range2, sums: Sum[]) => string}
 */
function totalSentence(view, range, sums) {
  const { isBytes } = VIEWS[view];
  /** @type {(value: number) => string} */
  const show = (value) => (isBytes ? amount(value, true) : wholeNumber(value));
  const [total, [before, after], wider] = [totalOf(sums), range.map(countedLive), inWholeSlices(range)];
  const mapped = totalOf(sums.filter((sum) => sum.site.holding === "mappings"));
  const hasReported = view === "peak" && hasReportedPeak(range) && !data.chosen;
  /** @type {number | null | undefined} */
  let counted = null;
  let words = view === "bytes" ? "allocated" : view === "live" ? "live at the end" : "calls";
  if (view === "peak") {
    const tick = hasReportedPeak(range) ? data.peak.frame : data.slices.starts[highestSlice(range)];
    const [from, to] = sliceAround(tick ?? 0);
    const when =
      tick === null || tick === undefined ? "" : `, in ${rangeName([Math.floor(from), Math.ceil(to)]).toLowerCase()}`;
    counted = hasReported ? total : countedIn(range, columns.peak)?.reduce((most, bytes) => Math.max(most, bytes));
    words = `at the peak of ${isSameRange(range, WHOLE_RUN) ? "the run" : "this range"}${data.hasFrames ? when : ""}`;
  } else if (view === "calls") {
    const calls = range[1] === data.end && data.hasFrames ? null : countedIn(range, columns.calls);
    counted = calls && sumOf(calls);
  } else if (view === "live") {
    counted = after;
  }
  const parts = [];
  if (view === "growth") {
    const [gained, freed] = gainsAndLosses(sums);
    if (before !== null && after !== null) {
      parts.push(
        `Live bytes went from ${show(before)} to ${show(after)}, a net of ${signedAmount(after - before, true)}.`,
      );
    }
    parts.push(
      `The stacks in red grew by ${show(gained)} and those in blue freed ${show(freed)}: ${signedAmount(total, true)}, without padding.`,
    );
    if (
      !data.isExact &&
      before !== null &&
      after !== null &&
      Math.abs(total - (after - before)) > Math.max(gained, freed) / 2
    ) {
      parts.push("Much of that may be the noise of sampling, which `report --from --to` takes out.");
    }
  } else {
    parts.push(`${typeof counted !== "number" && !data.isExact ? "About " : ""}${show(counted ?? total)} ${words}.`);
    if (show(counted ?? total) !== show(total)) {
      parts.push(
        `The game counted that; the lines come to ${show(total)}${view === "live" ? ", without padding" : ""}.`,
      );
    }
  }
  if (mapped !== 0) {
    parts.push(`Of the lines, ${show(mapped)} is in mappings and threads' stacks, which are no live bytes.`);
  }
  if (sites.every((site) => site.holding === "rest")) {
    parts.push("This run has no stacks.");
  } else if (!data.isExact) {
    parts.push("Lines are estimates from samples.");
  }
  if (!isSameRange(wider, range)) {
    parts.push(`They are taken from ${rangeName(wider).toLowerCase()}; \`report --from --to\` has any single frame.`);
  }
  return parts.join(" ");
}
