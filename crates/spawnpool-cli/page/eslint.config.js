import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["vendor"] },
  js.configs.recommended,
  { files: ["sums.js", "explorer.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
  { files: ["*.test.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
