#!/usr/bin/env bash
# Copies the page's libraries out of node_modules, so that cargo alone can build the command.
set -euo pipefail
cd "$(dirname "$0")"
mkdir -p vendor
cp node_modules/uplot/dist/{uPlot.iife.min.js,uPlot.min.css} vendor
cp node_modules/d3-selection/dist/d3-selection.min.js vendor
cp node_modules/d3-flame-graph/dist/{d3-flamegraph.min.js,d3-flamegraph.css} vendor
cp node_modules/d3-flame-graph/LICENSE vendor/LICENSE-d3-flame-graph
{
    echo "This page has copies of three libraries."
    printf '\nd3-flame-graph, by Martin Spier, is under the Apache License 2.0: https://www.apache.org/licenses/LICENSE-2.0\n'
    printf '\nuPlot:\n\n%s\n' "$(cat node_modules/uplot/LICENSE)"
    printf '\nd3-selection, and the parts of D3 within d3-flame-graph:\n\n%s\n' "$(cat node_modules/d3-selection/LICENSE)"
} >vendor/NOTICE
