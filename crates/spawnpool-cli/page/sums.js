// Adds up the page's data for a range of the run. `src/report/explorer.rs` makes that data.
"use strict";
/* exported MEASURES, sumSites, buildTree, rankFunctions, rankBudgets, rankRelatives */

/**
 * @typedef {object} Explored
 * @property {boolean} hasFrames
 * @property {[number[], number[], number[], number[]]} columns The start, live bytes, peak bytes and most calls.
 * @property {[string, string][]} places A function, and its file and line.
 * @property {[number[], string, number][]} sites Its places from the innermost, its owner, and its bytes at the peak.
 * @property {number[]} borders Where each slice starts, and where the last ends.
 * @property {number[][]} cells For each slice and site: which, its calls, bytes, temporary calls and change.
 *
 * @typedef {{ title: string, isBytes: boolean, cell: number, since: "range" | "start" | "peak" }} Measure
 * @typedef {{ stack: number[], owner: string, value: number }} Sum
 * @typedef {{ name: string, value: number, children: Branch[], byName: Map<string, Branch> }} Branch
 * @typedef {{ name: string, source: string, own: number, total: number }} Row
 */

/** @type {Measure[]} */
const MEASURES = [
  { title: "bytes allocated", isBytes: true, cell: 2, since: "range" },
  { title: "calls", isBytes: false, cell: 1, since: "range" },
  { title: "temporary calls", isBytes: false, cell: 3, since: "range" },
  { title: "growth", isBytes: true, cell: 4, since: "range" },
  { title: "bytes live at the end", isBytes: true, cell: 4, since: "start" },
  { title: "bytes at the run's peak", isBytes: true, cell: 0, since: "peak" },
];
const CELL_LENGTH = 5;

/**
 * What each site has, in the slices from `first` up to but without `end`.
 * @param {Explored} data
 * @param {Measure} measure
 * @param {[number, number]} slices
 * @returns {Sum[]}
 */
function sumSites(data, measure, [first, end]) {
  const values = data.sites.map((site) => (measure.since === "peak" ? site[2] : 0));
  if (measure.since !== "peak") {
    for (const cells of data.cells.slice(measure.since === "start" ? 0 : first, end)) {
      for (let at = 0; at < cells.length; at += CELL_LENGTH) {
        values[cells[at]] += cells[at + measure.cell];
      }
    }
  }
  return data.sites.map(([stack, owner], at) => ({ stack, owner, value: values[at] })).filter((sum) => sum.value > 0);
}

/**
 * @param {Explored} data
 * @param {Sum[]} sums
 * @param {boolean} isInnermostFirst
 * @returns {Branch}
 */
function buildTree(data, sums, isInnermostFirst) {
  /** @type {(name: string) => Branch} */
  const newBranch = (name) => ({ name, value: 0, children: [], byName: new Map() });
  const root = newBranch("all");
  for (const { stack, value } of sums) {
    let branch = root;
    branch.value += value;
    for (const place of isInnermostFirst ? stack : [...stack].reverse()) {
      const name = data.places[place][0];
      let child = branch.byName.get(name);
      if (!child) {
        child = newBranch(name);
        branch.byName.set(name, child);
        branch.children.push(child);
      }
      branch = child;
      branch.value += value;
    }
  }
  return root;
}

/**
 * Sums by name. `namesOf` gives the names that a stack counts for, each with its file and line. The first
 * has the stack as its own, and one that comes twice counts once.
 * @param {Sum[]} sums
 * @param {(sum: Sum) => [string, string][]} namesOf
 * @returns {Row[]}
 */
function rank(sums, namesOf) {
  /** @type {Map<string, Row>} */
  const rows = new Map();
  // The largest first, so that a row has the line that counts most.
  for (const sum of [...sums].sort((a, b) => b.value - a.value)) {
    /** @type {Set<string>} */
    const seen = new Set();
    for (const [name, source] of namesOf(sum)) {
      const row = rows.get(name) ?? { name, source, own: 0, total: 0 };
      rows.set(name, row);
      row.own += seen.size === 0 ? sum.value : 0;
      row.total += seen.has(name) ? 0 : sum.value;
      seen.add(name);
    }
  }
  return [...rows.values()];
}

/** @type {(data: Explored, sums: Sum[]) => Row[]} */
const rankFunctions = (data, sums) => rank(sums, ({ stack }) => stack.map((place) => data.places[place]));

/** @type {(sums: Sum[]) => Row[]} */
const rankBudgets = (sums) =>
  rank(sums, ({ owner }) => {
    const names = (owner || "[others]").split("/");
    return names.map((_, above) => [names.slice(0, names.length - above).join("/"), ""]);
  });

/**
 * The callers of a function if `step` is 1, and its callees if it is -1.
 * @type {(data: Explored, sums: Sum[], name: string, step: number) => Row[]}
 */
const rankRelatives = (data, sums, name, step) =>
  rank(sums, ({ stack }) =>
    stack.filter((_, at) => data.places[stack[at - step]]?.[0] === name).map((place) => data.places[place]),
  );
