#!/usr/bin/env bash
# Copies the page's libraries out of node_modules, so that cargo alone can build the command.
set -euo pipefail
cd "$(dirname "$0")"
mkdir -p vendor
cp node_modules/uplot/dist/{uPlot.iife.min.js,uPlot.min.css} node_modules/d3-hierarchy/dist/d3-hierarchy.min.js vendor
{
    echo "This page has copies of two libraries."
    printf '\nuPlot:\n\n%s\n' "$(cat node_modules/uplot/LICENSE)"
    printf '\nd3-hierarchy:\n\n%s\n' "$(cat node_modules/d3-hierarchy/LICENSE)"
} >vendor/NOTICE
