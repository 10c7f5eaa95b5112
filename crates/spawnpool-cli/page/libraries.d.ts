// The globals that the scripts in vendor/ define, as far as the page uses them. uPlot brings its own types.

interface FlameGraph {
  width(pixels: number): this;
  cellHeight(pixels: number): this;
  minFrameSize(pixels: number): this;
  inverted(isInverted: boolean): this;
  sort(isSorted: boolean): this;
  transitionDuration(milliseconds: number): this;
  setColorMapper(colour: (node: { data: Branch }) => string): this;
  setLabelHandler(label: (node: { data: Branch }) => string): this;
  setDetailsHandler(show: (label: string | null) => void): this;
}

declare function flamegraph(): FlameGraph;

declare const d3: { select(selector: string): { datum(root: Branch): { call(graph: FlameGraph): void } } };
