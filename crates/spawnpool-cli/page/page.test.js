// Uses the page in Chromium, and holds its figures against those of `report --json`.
// SPAWNPOOL is the path of the command, and CHROMIUM that of the browser if it is not on PATH.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { copyFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after, afterEach, before, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const HOSTILE = `</script><img src=x onerror="window.hacked=1"><!--'&amp;`;
const MIB = 2 ** 20;
const props = [...Array(450).keys()];
const GAME = `#include <stdlib.h>
  void SDL_GL_SwapWindow(void *);
  void *level[32];
  void load_forest(void) { for (int at = 0; at < 32; at++) level[at] = malloc(1 << 20); }
  void load_cave(void) { for (int at = 0; at < 11; at++) level[at] = malloc(1 << 20); }
  void unload(void) { for (int at = 0; at < 32; at++) free(level[at]); }
  void *conjure(int bytes) { return malloc(bytes); }
  void format_label(void) { free(conjure(24)); }
  void draw_menu(void) { for (int at = 0; at < LABELS; at++) format_label(); }
  void trace_rays(void) { for (int at = 0; at < RAYS; at++) free(malloc(64)); }
  void remember_sound(void) { conjure(3000); }
  void unpack_cutscene(void) { free(malloc(38 << 20)); }
  ${props.map((at) => `void prop_${at}(void) { malloc(${8 + at}); }`).join("\n")}
  int main(void) {
    ${props.map((at) => `prop_${at}();`).join(" ")}
    load_forest();
    for (int frame = 0; frame < 1000; frame++, SDL_GL_SwapWindow(0)) {
      draw_menu(), trace_rays(), remember_sound();
      if (frame == 300) unpack_cutscene();
      if (frame == 600) unload(), load_cave();
    }
  }`;

const [command, folder, problems] = [resolve(process.env.SPAWNPOOL), mkdtempSync(join(tmpdir(), "page-")), []];
let browser, page;

const run = (program, words) => execFileSync(program, words.split(" "), { cwd: folder, encoding: "utf8" });
const report = (words) =>
  JSON.parse(spawnSync(command, ["report", "--json", ...words.split(" ")], { cwd: folder }).stdout);
const texts = (selector) => page.locator(selector).allTextContents();
const names = () => texts("#rows td button span");
const values = () => page.locator("#rows tbody tr").evaluateAll((rows) => rows.map((row) => Number(row.dataset.value)));
const boxes = () => page.locator("#flame button").evaluateAll((all) => all.map((box) => box.firstChild.textContent));
const box = (name) => page.locator("#flame button", { hasText: name }).first();
const row = (name) => page.locator("#rows td button", { hasText: name }).first();
const total = () => page.textContent("#total");
const range = () => page.textContent("#range");
const lineName = ({ stack, shared_calls }) =>
  stack
    .slice(0, shared_calls)
    .map((call) => call.split(" at ")[0])
    .join(" ← ");

async function open(name, address = "", options = {}) {
  page = await browser.newPage({ viewport: { width: 1400, height: 850 }, ...options });
  page.setDefaultTimeout(10_000);
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("request", (request) => /^file:.*\.html/.test(request.url()) || problems.push(request.url()));
  await page.goto(`${pathToFileURL(join(folder, `${name}.html`)).href}#${address}`);
}

/** The point on the timeline of a position in the run. */
async function pointAt(position) {
  const [{ x, y, width }, [from, to]] = [
    await page.locator("#bytes .u-over").boundingBox(),
    await page.evaluate("state.window"),
  ];
  return [x + (width * (position - from)) / (to - from), y + 30];
}

async function assertLines(lines, key, count = 5) {
  const expected = lines.slice(0, count).map((line) => [lineName(line), line[key]]);
  const [shown, figures] = [await names(), await values()];
  const actual = shown.map((name, at) => [name, figures[at]]).filter(([name]) => !name.startsWith("["));
  assert.deepEqual(
    actual.slice(0, expected.length).map(([name]) => name),
    expected.map(([name]) => name),
  );
  // Each slice's estimate is rounded.
  expected.forEach(([name, value], at) =>
    assert.ok(Math.abs(actual[at][1] - value) <= 2 + Math.abs(value) / 1e4, `${name}: ${actual[at][1]}, not ${value}`),
  );
}

before(async () => {
  writeFileSync(join(folder, "screen.c"), "void SDL_GL_SwapWindow(void *window) {}");
  writeFileSync(join(folder, "game.c"), GAME);
  run("cc", "-shared -fPIC screen.c -o libscreen.so");
  const flags = "-w -fno-builtin game.c -L. -lscreen -Wl,-rpath,$ORIGIN";
  for (const [name, build, mode] of [
    ["exact", "-g -DLABELS=400 -DRAYS=149", " --exact"],
    ["sampled", "-g -DLABELS=400 -DRAYS=149", ""],
    ["stripped", "-s -DLABELS=400 -DRAYS=149", ""],
    ["before", "-g -DLABELS=100 -DRAYS=200", " --exact"],
  ]) {
    run("cc", `${build} ${flags} -o ${name}.game`);
    run(command, `run --profile ${name}${mode} ./${name}.game`);
    run(command, `report ${name} --html ${name}.html`);
  }
  report("exact --from 700 --to 900 --html range.html");
  report("exact --against before --html against.html");
  copyFileSync(join(folder, "exact"), join(folder, "hostile"));
  run(command, "report hostile --store-names");
  const [text, hostile] = [readFileSync(join(folder, "hostile"), "utf8"), JSON.stringify(HOSTILE)];
  const renamed = text.replaceAll('"unpack_cutscene"', hostile).replaceAll('"default"', hostile);
  writeFileSync(join(folder, "hostile"), renamed.replaceAll('"load_forest"', '"__proto__"'));
  run(command, "report hostile --html hostile.html");
  for (const version of [1, 2, 3]) {
    copyFileSync(resolve(`../tests/fixtures/profile-v${version}.jsonl`), join(folder, `v${version}`));
    run(command, `report v${version} --html v${version}.html`);
  }
  run(command, "demo --actors 200 --frames 200 --json --profile demo");
  run(command, "report demo --html demo.html");
  browser = await chromium.launch({
    executablePath:
      process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  });
});

afterEach(async () => {
  await page?.close();
  assert.deepEqual(problems.splice(0), [], "it raises no error, and asks the network for nothing");
});

after(async () => {
  await browser?.close();
  rmSync(folder, { recursive: true });
});

test("it opens on a summary whose answers are on the first screen, and lead to their views", async () => {
  await open("exact");
  const tiles = page.locator(".tiles a");
  assert.deepEqual((await texts(".tiles strong")).slice(1, 3), [
    `${(report("exact").peak.bytes / MIB).toFixed(1)} MiB`,
    "1",
  ]);
  assert.ok((await tiles.last().boundingBox()).y < 200);
  for (const [title, first] of [
    ["Peak", "unpack_cutscene"],
    ["spiked", "unpack_cutscene"],
    ["Remedies", "conjure ← format_label"],
  ]) {
    await tiles.filter({ hasText: title }).click();
    await page.locator("#rows td span", { hasText: first }).waitFor();
    assert.equal((await names())[0], first);
    await page.goBack();
  }
  await page.locator("section", { hasText: "Suspected leaks" }).locator(".detail a").click();
  await page.locator('#rows [aria-pressed="true"]', { hasText: "conjure ← remember_sound" }).waitFor();
  assert.deepEqual(await boxes(), ["all lines", "main", "remember_sound", "conjure"]);
});

for (const name of ["exact", "sampled", "stripped"]) {
  test(`the lines of the ${name} game are the report's, at the peak, in churn and in a range`, async () => {
    const [whole, part] = [report(name), report(`${name} --from 500 --to 700`)];
    await open(name, "tab=explore");
    await assertLines(whole.peak.stacks, "bytes", 3);
    await page.fill("#from", "1");
    await page.fill("#to", "999");
    await page.selectOption("#view", "calls");
    await page.locator("#to").blur();
    await assertLines(whole.churn, "calls", 3);
    await page.close();
    // Estimates are fitted to the game's count only in the range that the command was given.
    run(command, `report ${name} --from 500 --to 700 --html ${name}-part.html`);
    await open(name === "exact" ? name : `${name}-part`, "tab=explore&range=500,701");
    await assertLines(part.peak.stacks, "bytes", 2);
    await page.selectOption("#view", "growth");
    await assertLines(part.change.stacks, "change_bytes", 3);
  });
}

test("growth over a fall has what grew, what was freed and the net", async () => {
  await open("exact", "tab=explore&view=growth");
  await page.mouse.move(...(await pointAt(550.5)));
  await page.mouse.down();
  await page.mouse.move(...(await pointAt(650.5)), { steps: 4 });
  await page.mouse.up();
  assert.match(await range(), /Frames 5(49|5\d) to 6(49|5\d)/);
  assert.match(await total(), /a net of -20\.7 MiB.*grew by 11\.3 MiB and those in blue freed 32\.0 MiB/);
  assert.deepEqual((await values()).slice(0, 2), [-32 * MIB, 11 * MIB]);
  assert.ok((await boxes()).includes("load_forest"));
  await page.click("#whole");
  assert.equal(await range(), "The whole run");
});

test("the view, range and search come back after Back and a reload, and in a sent link", async () => {
  await open("exact", "tab=explore&view=bytes");
  await page.selectOption("#view", "peak");
  await page.mouse.click(...(await pointAt(300.5)));
  await page.locator("#search").pressSequentially("cutscene");
  await page.waitForURL(/search=cutscene/);
  const seen = async () => [
    await page.inputValue("#view"),
    await range(),
    await page.inputValue("#search"),
    await values(),
  ];
  const [expected, address] = [["peak", "Frame 300", "cutscene", [38 * MIB, 0]], page.url()];
  assert.deepEqual(await seen(), expected);
  await page.goto(pathToFileURL(join(folder, "v2.html")).href);
  await page.goBack();
  assert.deepEqual(await seen(), expected);
  await page.reload();
  assert.deepEqual(await seen(), expected);
  await page.goBack();
  await page.waitForFunction("document.getElementById('search').value === ''");
  assert.equal(await range(), "Frame 300");
  await page.close();
  await open("exact", address.split("#")[1]);
  assert.deepEqual(await seen(), expected);
});

test("an address that makes no sense gives the defaults", async () => {
  await open(
    "exact",
    "tab=explore&view=__proto__&range=9,x&window=5,1&zoom=-1,99999&table=x&sort=x&pick=x&compare=true",
  );
  assert.deepEqual([await range(), (await names())[0]], ["The whole run", "unpack_cutscene"]);
});

test("a page of a range says that its peak is that range's", async () => {
  await open("range", "tab=explore");
  assert.equal(await range(), "Frames 700 to 900");
  assert.match(await total(), /at the peak of this range, in frame 900/);
  await assertLines(report("exact --from 700 --to 900").peak.stacks, "bytes", 2);
  await page.click("#whole");
  assert.deepEqual([await range(), (await names())[0]], ["The whole run", "unpack_cutscene"]);
});

test("a spike's link shows the spike, whatever the view was", async () => {
  await open("exact", "tab=explore&view=growth&search=sound");
  await page.click("#to-summary");
  await page.getByText("Frame 300 took").click();
  await page.locator("#range", { hasText: "Frame 300" }).waitFor();
  assert.deepEqual([(await names())[0], (await values())[0]], ["unpack_cutscene", 38 * MIB]);
});

test("one frame has its exact calls, and its lines as estimates", async () => {
  await open("sampled", "tab=explore&view=calls&range=777,778");
  assert.match(await total(), /^550 calls\..*estimates/);
  assert.ok((await texts("#rows td:nth-child(2)")).every((text) => text.startsWith("≈")));
});

test("the timeline zooms to one frame, pans, and keeps a spike however it is stacked", async () => {
  await open("sampled", "tab=explore");
  for (const stack of ["total", "function", "budget"]) {
    await page.selectOption("#stack", stack);
    assert.equal(Math.floor((await page.evaluate("Math.max(...charts[0].data[1])")) / MIB), 70, stack);
  }
  assert.deepEqual((await texts("#legend span")).slice(0, -1), ["default"]);
  await page.click("#table-budgets");
  assert.deepEqual(await names(), ["default"]);
  await page.selectOption("#stack", "part");
  assert.ok((await texts("#legend span")).includes("code and files"));
  await page.mouse.move(...(await pointAt(300.5)));
  for (let turn = 0; turn < 6; turn++) {
    await page.mouse.wheel(0, -480);
  }
  await page.waitForFunction("state.window[1] - state.window[0] < 1.01");
  await page.click("#later");
  await page.click("#further");
  const [from] = await page.evaluate("state.window");
  await page.mouse.click(...(await pointAt(from + 1)));
  assert.equal(await range(), `Frame ${Math.floor(from + 1)}`);
});

test("no budget is drawn above its own peak", async () => {
  await open("demo", "tab=explore&stack=budget");
  const peaks = new Map(report("demo").owners.map((owner) => [owner.path, owner.peak_bytes]));
  const highest = await page.evaluate("drawn.entries.map((entry) => Math.max(...entry.values))");
  const bands = (await texts("#legend span")).map((name, at) => [name, highest[at]]).slice(0, -2);
  assert.ok(bands.length >= 2);
  bands.forEach(([name, bytes]) => assert.ok(bytes <= peaks.get(name), `${name}: ${bytes}`));
});

for (const colorScheme of ["light", "dark"]) {
  test(`the chart has the colours of its legend, in ${colorScheme} mode`, async () => {
    await open("exact", "tab=explore&stack=function&window=295,305", { colorScheme });
    const painted = await page.evaluate(`[[296, 16], [300.5, 20], [300.5, 50]].map(([frame, mib]) => {
      const [x, y] = [charts[0].valToPos(frame + 0.2, "x", true), charts[0].valToPos(mib * 2 ** 20 + 99999, "y", true)];
      return charts[0].ctx.getImageData(x, y, 1, 1).data.join(", ");
    })`);
    const legend = await page
      .locator("#legend i")
      .evaluateAll((all) => all.map((it) => `${it.style.background.slice(4, -1)}, 255`));
    assert.deepEqual((await texts("#legend span")).slice(0, 2), ["unpack_cutscene", "load_forest"]);
    assert.deepEqual(painted, [legend[1], legend[0], legend[1]]);
  });
}

test("two marks choose what a level left behind", async () => {
  await open("v3", "tab=explore&view=growth");
  await page.selectOption("#from-mark", { index: 3 });
  await page.selectOption("#to-mark", { index: 4 });
  assert.match(await range(), /From "load" at frame 3 to "menu"/);
  await assertLines(report("v3 --from load#2 --to menu").change.stacks, "change_bytes", 1);
});

test("the flame graph and the tables follow each other", async () => {
  await open("exact", "tab=explore&view=calls&range=1,300");
  await box("draw_menu").click();
  assert.deepEqual(await names(), ["conjure ← format_label"]);
  await page.click("#table-callees");
  assert.deepEqual(await names(), ["format_label"]);
  await page.click("#narrowing button");
  await page.click("#table-functions");
  await row("conjure").click();
  assert.ok(!(await boxes()).includes("trace_rays") && (await names()).includes("trace_rays"));
  await page.click("#table-callers");
  assert.deepEqual(
    [await names(), await values()],
    [
      ["format_label", "remember_sound"],
      [400 * 299, 299],
    ],
  );
  await box("format_label").hover();
  assert.match(await page.textContent("#tip"), /format_label.*game\.c:8.*120k, 73% of all/);
});

test("a table has all its rows, sorts both ways, and lists what was searched for", async () => {
  await open("exact", "tab=explore&table=functions&view=bytes");
  const count = Number((await page.textContent("#count")).split(" ")[0]);
  assert.match(await page.textContent("#more"), new RegExp(`200 of ${count} rows`));
  await page.locator("#more").dispatchEvent("click");
  assert.ok(count > 450 && (await names()).length === count);
  await page.click("#sort-name");
  const ascending = await names();
  await page.click("#sort-name");
  assert.deepEqual([ascending[0], (await names())[0]], ["conjure", "unpack_cutscene"]);
  await page.fill("#from", "5");
  await page.locator("#from").blur();
  await page.fill("#search", "PROP_449");
  assert.deepEqual([await names(), await values()], [["prop_449"], [0]]);
});

test("a page against a baseline has the difference as a flame graph", async () => {
  await open("against");
  await page
    .getByText(/allocations.* frame.* grew|allocs.* grew/)
    .first()
    .click();
  await page.locator("#range", { hasText: "baseline" }).waitFor();
  assert.deepEqual(
    [await names(), (await values()).map(Math.round)],
    [
      ["conjure ← format_label", "trace_rays"],
      [300, -51],
    ],
  );
  const [more, less] = await Promise.all(["draw_menu", "trace_rays"].map((name) => box(name).boundingBox()));
  assert.equal(Math.round(more.width / less.width), 6);
  assert.match(await box("trace_rays").textContent(), /-51/);
});

test("it works by keyboard", async () => {
  await open("exact", "tab=explore&view=calls&range=298,299");
  await page.focus("#timeline");
  for (const key of ["ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight", "Shift+ArrowLeft", "+"]) {
    await page.keyboard.press(key);
  }
  assert.deepEqual(
    [await range(), await page.evaluate("Math.round(state.window[1] - state.window[0])")],
    ["Frames 299 to 300", 501],
  );
  await page.keyboard.press("Home");
  assert.equal(await range(), "The whole run");
  await page.focus("#search");
  for (const key of ["Tab", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"]) {
    await page.keyboard.press(key);
  }
  assert.deepEqual(await names(), ["trace_rays"]);
  await page.keyboard.press("Escape");
  await row("trace_rays").focus();
  await page.keyboard.press("Enter");
  assert.deepEqual(await boxes(), ["all lines", "main", "trace_rays"]);
  await page.keyboard.press("Enter");
  assert.ok((await boxes()).includes("draw_menu"), "the row has kept the focus");
  await page.click("#closer");
  await page.press("#whole", "Enter");
  assert.equal(await page.evaluate("document.activeElement.id"), "sentence");
});

test("it works by touch, on a phone", async () => {
  await open("exact", "tab=explore&table=functions", {
    viewport: { width: 390, height: 800 },
    hasTouch: true,
    isMobile: true,
  });
  assert.ok((await page.locator("#rows td").first().boundingBox()).width > 120);
  const session = await page.context().newCDPSession(page);
  const touch = async (type, ...points) =>
    session.send("Input.dispatchTouchEvent", { type, touchPoints: points.map(([x, y], id) => ({ x, y, id })) });
  const [one, other, first, last] = await Promise.all([400, 600, 100, 900].map(pointAt));
  await touch("touchStart", one);
  await touch("touchMove", other);
  await touch("touchEnd");
  assert.match(await range(), /Frames [34]\d\d to [56]\d\d/);
  await touch("touchStart", one, other);
  await touch("touchMove", first, last);
  await touch("touchEnd");
  await page.waitForFunction("state.window[1] - state.window[0] < 300");
  await page.tap("#whole");
  await box("load_forest").tap();
  assert.deepEqual(await names(), ["load_forest", "main"]);
  for (const tab of ["summary", "explore", "owners"]) {
    await page.tap(`#to-${tab}`);
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 390, tab);
  }
});

test("Rust names are short, and whole on hover", async () => {
  await open("demo", "tab=explore&view=calls&table=functions&search=Behaviour::start");
  assert.equal((await names())[0], "Behaviour::start");
  await row("Behaviour::start").hover();
  assert.match(await page.textContent("#tip"), /spawnpool_sandbox::behaviour::tree::Behaviour.*tree\.rs:\d+.*% of all/);
  assert.ok((await page.locator("#flame").boundingBox()).width > 750);
  assert.equal(await page.evaluate("document.documentElement.scrollHeight"), 850);
});

test("hostile names stay text", async () => {
  await open("hostile");
  assert.ok((await page.textContent("#summary")).includes(HOSTILE));
  await page.getByText("Frame 300 took").click();
  await row("onerror").click();
  await box("onerror").click();
  await box("onerror").hover();
  assert.ok((await names())[0] === HOSTILE && (await page.textContent("#tip")).includes(HOSTILE));
  await page.selectOption("#stack", "function");
  assert.deepEqual((await texts("#legend span")).slice(0, 2), [HOSTILE, "__proto__"]);
  await page.click("#table-functions");
  await row("onerror").click();
  await page.reload();
  assert.ok((await page.textContent("#narrowing")).includes(HOSTILE));
  assert.deepEqual([await page.evaluate(() => window.hacked), await page.locator("img").count()], [undefined, 0]);
});

for (const version of [1, 2, 3]) {
  test(`each view of a profile of version ${version} is drawn`, async () => {
    await open(`v${version}`, "tab=explore");
    assert.deepEqual(
      (await values()).reduce((sum, value) => sum + value),
      report(`v${version}`).peak.bytes,
    );
    for (const id of ["#view", "#stack"]) {
      for (let index = 0; index < (await page.locator(`${id} option`).count()); index++) {
        await page.selectOption(id, { index });
        assert.doesNotMatch(await page.innerText("#explore"), /NaN|undefined|Infinity/);
      }
    }
  });
}
