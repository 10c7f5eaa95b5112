// The global that d3-hierarchy's script in vendor/ defines. uPlot brings its own.

declare const d3: typeof import("d3-hierarchy");
