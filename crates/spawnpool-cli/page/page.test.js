// Explores the page of a game whose names are hostile, in Chromium.
// SPAWNPOOL is the path of the command, and CHROMIUM that of the browser if it is not on PATH.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after, before, beforeEach, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const HOSTILE = `</script><img src=x onerror="window.hacked=1"><!--'&amp;`;
const [folder, problems] = [mkdtempSync(join(tmpdir(), "page-")), []];
let browser, page;

const run = (program, words) => execFileSync(program, words, { cwd: folder, encoding: "utf8" });
const rows = (id) => page.locator(`#${id} tr td:first-child > :first-child`).allTextContents();
const flame = () => page.locator("#flame .d3-flame-graph-label").allTextContents();

before(async () => {
  const [command, source] = [resolve(process.env.SPAWNPOOL), resolve("../tests/commands/planted.c")];
  run("cc", ["-DSCREEN", "-shared", "-fPIC", source, "-o", "libscreen.so"]);
  run("cc", ["-g", source, "-o", "game", "-L.", "-lscreen", "-Wl,-rpath,$ORIGIN"]);
  run(command, ["run", "--exact", "--profile", "p", "./game"]);
  run(command, ["report", "p", "--store-names"]);
  const hostile = JSON.stringify(HOSTILE);
  const profile = readFileSync(join(folder, "p"), "utf8").replaceAll('"unpack_cutscene"', hostile);
  writeFileSync(join(folder, "p"), profile.replaceAll('"default"', hostile).replaceAll('"load_level"', '"__proto__"'));
  run(command, ["report", "p", "--html", "page.html"]);

  const executablePath = process.env.CHROMIUM ?? run("sh", ["-c", "command -v chromium"]).trim();
  browser = await chromium.launch({ executablePath });
  page = await browser.newPage({ viewport: { width: 1100, height: 1200 } });
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("request", (request) => request.url().endsWith("page.html") || problems.push(request.url()));
});

beforeEach(() => page.goto(pathToFileURL(join(folder, "page.html")).href));

after(async () => {
  await browser?.close();
  rmSync(folder, { recursive: true });
});

test("a spike's button chooses its frame, and hostile names stay text", async () => {
  await page.click('button[data-frame="300"]');
  assert.equal(await page.textContent("#range"), "Frame 300");
  assert.equal((await rows("functions"))[0], HOSTILE);
  assert.ok((await flame()).includes(HOSTILE));
  await page.locator("#flame g.frame").last().hover();
  await page.locator("#functions button", { hasText: "onerror" }).click();
  assert.deepEqual(await rows("callers"), ["main"]);
  assert.deepEqual([await page.evaluate(() => window.hacked), await page.locator("img").count()], [undefined, 0]);
});

test("the timeline shows the spike, and the flame graph and the tables follow a drag", async () => {
  const highest = await page.evaluate("Math.max(...charts[0].data[1])");
  assert.equal(Math.floor(highest / 2 ** 20), 24);
  const { x, y, width } = await page.locator("#bytes .u-over").boundingBox();
  await page.mouse.move(x + 0.6 * width, y + 30);
  await page.mouse.down();
  await page.mouse.move(x + 0.9 * width, y + 30, { steps: 4 });
  await page.mouse.up();
  await page.locator("#range", { hasText: /Frames 3\d\d to 5\d\d/ }).waitFor();
  assert.equal((await rows("functions"))[0], "list_visible");
  assert.ok(!(await flame()).includes(HOSTILE));
  await page.selectOption("#measure", { label: "growth" });
  assert.deepEqual(await rows("functions"), ["remember_sound", "main"]);
  await page.dblclick("#bytes .u-over");
  assert.equal(await page.textContent("#range"), "The whole run");
});

test("it searches, sorts, and lists callees", async () => {
  await page.selectOption("#measure", { label: "calls" });
  await page.fill("#search", "BULLET");
  assert.equal(await page.textContent("#total"), "60.0k of 268k match");
  assert.deepEqual(await rows("functions"), ["spawn_bullet", "main"]);
  await page.locator("#functions th button", { hasText: "name" }).click();
  assert.deepEqual(await rows("functions"), ["main", "spawn_bullet"]);
  await page.fill("#search", "");
  await page.locator("#functions button", { hasText: "main" }).click();
  assert.deepEqual((await rows("callees")).slice(0, 2), ["draw_widget", "spawn_bullet"]);
  assert.ok((await rows("callees")).includes("__proto__"));
});

test("it has asked the network for nothing, and raised no error", () => assert.deepEqual(problems, []));
