// The tables beside the flame graph. A row that is picked narrows the graph and the other tables.
"use strict";

/**
 * @typedef {"lines" | "functions" | "budgets" | "modules" | "callers" | "callees"} TableName
 * @typedef {{ key: string, name: string, beside: string, details: () => string[] }} Label
 * @typedef {{ label: Label, own: number, total: number, most: number }} Row
 * @typedef {{ title: string, column: string, own?: string, total?: string, labels: (sum: Sum) => Label[] }} Table
 *   `labels` gives the rows that a stack counts for. The first has it as its own.
 */

/** More are added as the reader scrolls. */
const ROWS_AT_ONCE = 200;

/** @type {(source: string) => string} */
const withoutFolder = (source) => source.slice(source.search(/[^/\\]*$/));

/**
 * @template Of
 * @param {(of: Of) => Label} describe
 * @returns {(of: Of) => Label}
 */
function labelOnce(describe) {
  /** @type {Map<Of, Label>} */
  const known = new Map();
  return (of) => known.get(of) ?? /** @type {Label} */ (known.set(of, describe(of)).get(of));
}

const callLabel = labelOnce((/** @type {Call} */ { func, source }) => ({
  key: func.whole,
  name: func.short,
  beside: withoutFolder(source),
  details: () => [func.whole, source, func.module],
}));
const nameLabel = labelOnce((/** @type {string} */ name) => ({ key: name, name, beside: "", details: () => [name] }));

/** @type {(sum: Sum) => Label} */
const lineLabel = ({
  line,
  site: {
    line: { calls, module },
  },
}) => ({
  key: line,
  name: calls.map((call) => call.func.short).join(" ← "),
  beside: withoutFolder(calls[calls.length - 1].source),
  details: () => [
    ...calls.map(({ func, source }, at) => `${at > 0 ? "called by " : ""}${func.whole}${source && ` at ${source}`}`),
    module,
  ],
});

/** @type {(owner: string) => Label[]} */
const ownerLabels = (owner) =>
  owner.split("/").map((_, above, names) => nameLabel(names.slice(0, names.length - above).join("/")));

/**
 * The function that is picked, or else the one that fills the flame graph.
 * @returns {Func | undefined}
 */
function focusedFunction() {
  const [table, key] = pickedRow();
  return table === "functions" ? functions.get(key) : zoomedFunction();
}
/** @type {Func | undefined} */
let focused;

/** @type {(step: number) => Table["labels"]} */
const relatives =
  (step) =>
  ({ site: { calls } }) =>
    calls.filter((_, at) => focused && calls[at - step]?.func === focused).map(callLabel);

/** @type {Record<TableName, Table>} */
const TABLES = {
  lines: { title: "Lines", column: "Line that allocates", labels: (sum) => [lineLabel(sum)] },
  functions: {
    title: "Functions",
    column: "Function",
    own: "In its own code",
    total: "With all it calls",
    labels: ({ site }) => site.calls.map(callLabel),
  },
  budgets: {
    title: "Budgets",
    column: "Budget",
    own: "In itself",
    total: "With those below",
    labels: ({ site }) => ownerLabels(site.owner),
  },
  modules: { title: "Modules", column: "Program or library", labels: ({ site }) => [nameLabel(site.line.module)] },
  callers: { title: "Callers", column: "Calls it", labels: relatives(1) },
  callees: { title: "Callees", column: "Called by it", labels: relatives(-1) },
};

/** @returns {[TableName | undefined, string]} */
function pickedRow() {
  const names = /** @type {TableName[]} */ (["lines", "functions", "budgets", "modules"]);
  const table = names.find((name) => state.pick.startsWith(`${name}:`));
  return [table, state.pick.slice(`${table}:`.length)];
}

/** @type {(sums: Sum[]) => Sum[]} */
function withinPick(sums) {
  const [table, key] = pickedRow();
  return table ? sums.filter((sum) => TABLES[table].labels(sum).some((label) => label.key === key)) : sums;
}

/** @type {(parts: Iterable<[Label[], number]>) => Row[]} */
function rowsOf(parts) {
  /** @type {Map<string, Row & { last?: Label[] }>} */
  const rows = new Map();
  for (const [labels, value] of parts) {
    labels.forEach((label, at) => {
      const row = rows.get(label.key) ?? { label, own: 0, total: 0, most: 0 };
      // A function that is twice in a stack counts once.
      row.total += row.last === labels ? 0 : value;
      row.own += at === 0 ? value : 0;
      row.last = labels;
      if (Math.abs(value) > row.most) {
        [row.label, row.most] = [label, Math.abs(value)];
      }
      rows.set(label.key, row);
    });
  }
  return [...rows.values()].filter((row) => Math.abs(row.total) > 1e-9 || Math.abs(row.own) > 1e-9 || row.most === 0);
}

/**
 * `isFirst` tells the rows that a search has found, which come before the rest.
 * @type {(rows: Row[], figures: Figures, isFirst: (row: Row) => boolean) => void}
 */
function drawTable(rows, { show, heading, whole }, isFirst) {
  const [table, holder] = [TABLES[state.table], element("rows")];
  /** @type {(part: "own" | "total", title: string, key: string) => { key: string, title: string, rank: (row: Row) => number, text: (row: Row) => string }[]} */
  const withShare = (part, title, key) => [
    { key: part, title, rank: (row) => row[part], text: (row) => show(row[part]) },
    { key, title: "% of all", rank: (row) => Math.abs(row[part]), text: (row) => percent(Math.abs(row[part]) / whole) },
  ];
  const figures = table.own
    ? [...withShare("own", table.own, "share"), ...withShare("total", table.total ?? "", "totalShare")]
    : withShare("total", heading, "share");
  const [isReversed, wanted] = [state.sort.startsWith("-"), state.sort.replace("-", "")];
  const order = wanted === "name" ? null : (figures.find((column) => column.key === wanted) ?? figures[1]);
  const collator = new Intl.Collator("en", { numeric: true });
  rows.sort((a, b) =>
    order
      ? order.rank(b) - order.rank(a) || Math.abs(b.total) - Math.abs(a.total)
      : collator.compare(a.label.name, b.label.name),
  );
  if (isReversed) {
    rows.reverse();
  }
  const sorted = [...rows.filter(isFirst), ...rows.filter((row) => !isFirst(row))];

  const headings = [{ key: "name", title: table.column }, ...figures].map(({ key, title }) => {
    const isSorted = key === (order?.key ?? "name");
    const onclick = () => go({ sort: isSorted && !isReversed ? `-${key}` : key });
    const ariaSort = !isSorted ? "none" : isReversed === (key === "name") ? "descending" : "ascending";
    return make(
      "th",
      { ariaSort, className: title.startsWith("%") ? "share" : "" },
      make("button", { id: `sort-${key}`, textContent: title, onclick }),
    );
  });
  const [body, more] = [make("tbody"), make("button", { id: "more" })];
  const picks = state.table === "callers" || state.table === "callees" ? "functions" : state.table;
  /** @param {number} count */
  const addRows = (count) => {
    for (const row of sorted.slice(body.rows.length, body.rows.length + count)) {
      const { key, name, beside, details } = row.label;
      const pick = `${picks}:${key}`;
      const button = make(
        "button",
        { id: pick, ariaPressed: String(pick === state.pick) },
        make("span", { textContent: name }),
        make("small", { textContent: beside }),
      );
      button.onclick = () => go({ pick: pick === state.pick ? "" : pick });
      explainOnHover(button, () => [
        ...details(),
        `${show(row.total)}, ${percent(Math.abs(row.total) / whole)} of all`,
      ]);
      const line = body.appendChild(
        make("tr", {}, make("td", {}, button), ...figures.map(({ text }) => make("td", { textContent: text(row) }))),
      );
      line.dataset.value = String(table.own ? row.own : row.total);
      line.style.setProperty("--share", percent(Math.min(Math.abs(row.total) / whole, 1)));
    }
    more.hidden = body.rows.length === sorted.length;
    more.textContent = `Show more: ${wholeNumber(body.rows.length)} of ${wholeNumber(sorted.length)} rows so far`;
  };
  const [shownBefore, top] =
    holder.dataset.of === state.table + state.sort
      ? [holder.querySelectorAll("tbody tr").length, holder.scrollTop]
      : [0, 0];
  addRows(Math.max(ROWS_AT_ONCE, shownBefore));
  more.onclick = () => addRows(5 * ROWS_AT_ONCE);
  holder.onscroll = () =>
    !more.hidden && holder.scrollTop + 2 * holder.clientHeight > holder.scrollHeight && addRows(ROWS_AT_ONCE);
  holder.replaceChildren(make("table", {}, make("thead", {}, make("tr", {}, ...headings)), body), more);
  [holder.dataset.of, holder.scrollTop] = [state.table + state.sort, top];
  const count = `${wholeNumber(sorted.length)} ${sorted.length === 1 ? "row" : "rows"}`;
  const about = focused
    ? `${table.title} of ${focused.short}: ${count}`
    : "Pick a function, or click one in the flame graph.";
  element("count").textContent = picks === state.table ? count : about;
}
