// The flame graph. Each box is a button, so that it works by keyboard and by touch.
"use strict";

/**
 * `value` is its net sum. `own` is the part of that in stacks which end here, and `weight` gives it its width.
 * @typedef {{ func: Func | null, source: string, most: number, value: number, own: number, weight: number, children: Map<Func, Branch> }} Branch
 */

const ROW_PIXELS = matchMedia("(pointer: coarse)").matches ? 28 : 20;
/** Narrower boxes are left out until a zoom widens them. */
const NARROWEST_BOX = 2;

/**
 * In the order of the flame graph's rows.
 * @type {(site: Site, depth: number) => Call | undefined}
 */
const callAtDepth = ({ calls }, depth) => calls[state.direction === "up" ? depth : calls.length - 1 - depth];

/**
 * The one that fills the flame graph.
 * @type {() => Func | undefined}
 */
const zoomedFunction = () => [...functions.values()][state.zoom.at(-1) ?? -1];

/** @type {(sum: Sum) => boolean} */
const isInZoom = ({ site }) => state.zoom.every((id, depth) => callAtDepth(site, depth)?.func.id === id);

/** @type {(sums: Sum[]) => Branch} */
function buildTree(sums) {
  /** @type {(func: Func | null) => Branch} */
  const newBranch = (func) => ({ func, source: "", most: 0, value: 0, own: 0, weight: 0, children: new Map() });
  const all = [newBranch(null)];
  for (const { site, value } of sums) {
    let branch = all[0];
    for (let depth = 0, call; (call = callAtDepth(site, depth)); depth++) {
      let child = branch.children.get(call.func);
      if (!child) {
        child = newBranch(call.func);
        branch.children.set(call.func, child);
        all.push(child);
      }
      branch = child;
      if (Math.abs(value) > branch.most) {
        [branch.most, branch.source] = [Math.abs(value), call.source];
      }
    }
    branch.own += value;
  }
  // What grew and what was freed both take room, though they cancel in the sum.
  for (const branch of all.reverse()) {
    [branch.value, branch.weight] = [branch.own, Math.abs(branch.own)];
    for (const child of branch.children.values()) {
      branch.value += child.value;
      branch.weight += child.weight;
    }
  }
  return all[all.length - 1];
}

/** @type {(branch: Branch, isSigned: boolean) => string} */
function boxColour({ func, value, weight }, isSigned) {
  if (isSigned) {
    return `hsl(${value > 0 ? 8 : 207} ${Math.round((90 * Math.abs(value)) / weight)}% 74%)`;
  }
  const variety = [...(func?.short ?? "")].reduce((sum, letter) => sum + letter.charCodeAt(0), 0);
  return func?.isTheGames ? `hsl(${22 + (variety % 26)} 88% 72%)` : `hsl(150 ${10 + (variety % 14)}% 74%)`;
}

/** @type {(sums: Sum[], figures: Figures, isMarked: (func: Func) => boolean) => void} */
function drawFlame(sums, { show, isSigned, whole }, isMarked) {
  const [holder, tree] = [element("flame"), buildTree(sums)];
  const hadFocus = holder.contains(document.activeElement);
  const least = (tree.weight * NARROWEST_BOX) / holder.clientWidth;
  /** @type {(branch: Branch) => Branch[]} */
  const shownChildren = (branch) => [...branch.children.values()].filter((child) => child.weight >= least);
  const nodes = d3
    .hierarchy(tree, shownChildren)
    .sum((branch) => branch.weight - sumOf(shownChildren(branch).map((child) => child.weight)))
    .sort((a, b) => b.data.weight - a.data.weight);
  const boxes =
    tree.weight > 0
      ? /** @type {import("d3-hierarchy").PartitionLayout<Branch>} */ (d3.partition())(nodes).descendants()
      : [];
  const buttons = new Map(boxes.map((box) => [box, make("button", { tabIndex: -1 })]));
  for (const [box, button] of buttons) {
    const { func, source, value, weight } = box.data;
    const zoom = () =>
      box
        .ancestors()
        .flatMap(({ data }) => data.func?.id ?? [])
        .reverse();
    button.append(func?.short ?? "all lines", make("small", { textContent: show(value) }));
    button.classList.toggle("marked", func !== null && isMarked(func));
    button.classList.toggle("above", box.depth < state.zoom.length);
    Object.assign(button.style, {
      left: `${100 * box.x0}%`,
      width: `${100 * (box.x1 - box.x0)}%`,
      top: `${box.depth * ROW_PIXELS}px`,
      height: `${ROW_PIXELS - 1}px`,
      background: boxColour(box.data, isSigned),
    });
    explainOnHover(button, () => [
      func?.whole ?? "All lines",
      source,
      func?.module ?? "",
      `${show(value)}, ${percent(weight / whole)} of all`,
    ]);
    button.onclick = () => go({ zoom: zoom() });
    button.onkeydown = (event) => {
      const row = boxes.filter((other) => other.depth === box.depth);
      /** @type {Record<string, typeof box | null | undefined>} */
      const neighbours = {
        ArrowUp: box.parent,
        ArrowDown: box.children?.[0],
        ArrowLeft: row[row.indexOf(box) - 1],
        ArrowRight: row[row.indexOf(box) + 1],
      };
      if (event.key in neighbours && !event.altKey) {
        event.preventDefault();
        buttons.get(neighbours[event.key] ?? box)?.focus();
      } else if (event.key === "Escape") {
        go({ zoom: [] });
      }
    };
  }
  const nothing = make("p", { className: "note", textContent: "No stack has anything in this view." });
  holder.replaceChildren(...(boxes.length > 0 ? buttons.values() : [nothing]));
  // Tab stops at one box, and the arrows lead on from there.
  const zoomed = [...buttons].find(([box]) => box.depth === state.zoom.length)?.[1];
  if (zoomed) {
    zoomed.tabIndex = 0;
    if (hadFocus) {
      zoomed.focus();
    }
  }
}
