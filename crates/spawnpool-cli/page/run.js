// The run, as `src/report/page/data.rs` wrote it, and what the game counted in any range of it.
"use strict";

/**
 * A position is in ticks: frames, or milliseconds in a run with none. A range leaves out its end.
 * @typedef {[number, number]} Range2
 * @typedef {"peak" | "live" | "growth" | "bytes" | "calls" | "temporary"} ViewName
 *
 * @typedef {object} StacksData
 * @property {[string, string, string, boolean][]} functions The short name, the whole one, the module, and whether that is the game's.
 * @property {[number, string][]} places A function, and its file and line.
 * @property {number[]} nodes For each, its caller and its place.
 * @property {[number[], string][]} lines The places from the innermost, and the module.
 * @property {string[]} owners
 * @property {[number, number, number, "blocks" | "mappings" | "rest"][]} sites A node, a line, an owner, and what it holds.
 * @property {Record<ViewName, number[]> & { frames: number | null }} reported The report's own figures for each site.
 *
 * @typedef {object} PageData
 * @property {boolean} hasFrames
 * @property {number} end
 * @property {boolean} isExact
 * @property {boolean} isFiltered
 * @property {{ lengths: number[], liveChanges: number[], peaksAboveLive: number[], calls: number[], mostCalls: number[] | null, last: number }} counted
 * @property {[string, number, number][]} marks A name, a position and the live bytes.
 * @property {[string, number[]][]} parts
 * @property {number[]} readings
 * @property {[string, [number, number][]][]} unsampled
 * @property {[string, number][]} ownerPeaks
 * @property {Range2 | null} chosen
 * @property {Range2} reported
 * @property {{ bytes: number, frame: number | null, budgets: [string, number][] }} peak
 * @property {StacksData} stacks
 * @property {{ width: number, borders: number[], starts: number[], highs: number[], cells: number[][] }} slices
 * @property {StacksData | null} baseline
 *
 * @typedef {{ id: number, short: string, whole: string, module: string, isTheGames: boolean }} Func
 * @typedef {{ func: Func, source: string }} Call
 * @typedef {{ key: string, keyAcrossRuns: string, calls: Call[], module: string }} Line
 * @typedef {{ calls: Call[], line: Line, owner: string, holding: "blocks" | "mappings" | "rest" }} Site The innermost call comes first.
 */

/** @type {PageData} */
const data = JSON.parse(element("data").textContent ?? "");
/** @type {Range2} */
const WHOLE_RUN = [0, data.end];

/**
 * Those of both runs, by their whole names.
 * @type {Map<string, Func>}
 */
const functions = new Map();

/** @type {(stacks: StacksData) => Site[]} */
function sitesOf(stacks) {
  const funcs = stacks.functions.map(([short, whole, module, isTheGames]) => {
    const func = functions.get(whole) ?? { id: functions.size, short, whole, module, isTheGames };
    functions.set(whole, func);
    return func;
  });
  const places = stacks.places.map(([func, source]) => ({ func: funcs[func], source }));
  const lines = stacks.lines.map(([own, module], number) => {
    const calls = own.map((place) => places[place]);
    // Another build has other line numbers.
    return { key: String(number), keyAcrossRuns: calls.map((call) => `f${call.func.id}`).join(""), calls, module };
  });
  return stacks.sites.map(([innermost, line, owner, holding]) => {
    const calls = [];
    for (let node = innermost; node !== 0; node = stacks.nodes[2 * node]) {
      calls.push(places[stacks.nodes[2 * node + 1]]);
    }
    return { calls, line: lines[line], owner: stacks.owners[owner], holding };
  });
}

const sites = sitesOf(data.stacks);
const baselineSites = data.baseline ? sitesOf(data.baseline) : [];

/** Each column is one frame, or several ticks. `starts` also has the end of the last. */
const columns = (() => {
  const { lengths, liveChanges, peaksAboveLive, calls, mostCalls } = data.counted;
  let [start, bytes] = [0, 0];
  const live = liveChanges.map((change) => (bytes += change));
  const peak = live.map((own, at) => own + peaksAboveLive[at]);
  return {
    starts: [0, ...lengths.map((length) => (start += length))],
    live,
    peak,
    calls,
    mostCalls: mostCalls ?? calls,
  };
})();

/** @type {(one: Range2 | null, other: Range2 | null) => boolean} */
const isSameRange = (one, other) => one?.[0] === other?.[0] && one?.[1] === other?.[1];

/** @type {(position: number) => PageData["marks"][number] | undefined} */
const markAt = (position) => data.marks.find((mark) => mark[1] === position);

/** @type {(position: number) => string} */
const tickName = (position) => (data.hasFrames ? String(Math.floor(position)) : `${Math.floor(position) / 1000} s`);

/** @type {(range: Range2) => string} */
function rangeName([from, to]) {
  const [first, last] = [markAt(from), markAt(to)];
  const [start, end] = [tickName(from), tickName(data.hasFrames ? Math.ceil(to) - 1 : to)];
  const unit = data.hasFrames ? "frame " : "";
  if (isSameRange([from, to], WHOLE_RUN)) {
    return "The whole run";
  } else if (first || last) {
    return `From ${first ? `"${first[0]}" at ` : ""}${unit}${start} to ${last ? `"${last[0]}" at ` : ""}${unit}${end}`;
  }
  return !data.hasFrames ? `${start} to ${end}` : start === end ? `Frame ${start}` : `Frames ${start} to ${end}`;
}

/**
 * How many columns come before a position, if one ends there.
 * @type {(position: number) => number | null}
 */
function columnsBefore(position) {
  const before = countUpTo(columns.starts, position) - 1;
  return columns.starts[before] === position || position === data.end ? before : null;
}

/**
 * Here and below, null stands for what the game did not count.
 * @type {(position: number) => number | null}
 */
function countedLive(position) {
  const before = columnsBefore(position);
  const atBorder = position === data.end ? data.counted.last : before === null ? null : (columns.live[before - 1] ?? 0);
  return data.isFiltered ? null : (markAt(position)?.[2] ?? atBorder);
}

/** @type {(range: Range2, values: number[]) => number[] | null} */
function countedIn(range, values) {
  const [first, end] = range.map(columnsBefore);
  return first === null || end === null || first === end || data.isFiltered ? null : values.slice(first, end);
}

/**
 * The slice that has this position. Slices are the finest stretches for which the page has stacks.
 * @type {(position: number) => Range2}
 */
function sliceAround(position) {
  const { width, borders } = data.slices;
  const [even, passed] = [Math.floor(position / width) * width, countUpTo(borders, position)];
  return [Math.max(even, borders[passed - 1] ?? 0), Math.min(even + width, borders[passed] ?? data.end, data.end)];
}

/** @type {(range: Range2) => Range2} */
function inWholeSlices([from, to]) {
  const [start, end] = sliceAround(to);
  return [sliceAround(from)[0], start === to ? to : end];
}
