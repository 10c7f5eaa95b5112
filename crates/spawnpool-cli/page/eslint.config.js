import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["vendor"] },
  js.configs.recommended,
  {
    // These scripts share their top-level names, and tsc finds one that is not defined.
    ignores: ["*.test.js", "*.config.js"],
    languageOptions: { sourceType: "script" },
    rules: { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] },
  },
  { files: ["*.test.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
