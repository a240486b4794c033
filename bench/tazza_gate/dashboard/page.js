// Lays the charts out under their headings, and follows the controls and the links.

const SPANS = [30, 100, 300]; // runs
const LEAD = 10; // runs to show before a change
const CARDS = 60; // shown at first, over all the headings; a heading shows 6 at least
const MORE = 300; // that a button adds
const STALE = 48 * 3.6e6; // milliseconds after which a nightly page has missed a night
const form = document.getElementById("controls");
const controls = form?.elements;

const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const breakable = (name) => name.split(/(?=[.:(]\b)/).flatMap((part) => [html("wbr", {}), part]);
const chosenRunner = () => data.runners[controls.runner.value];
const where = (runner) => (data.runners.length > 1 ? ` on ${runner.name}` : "");
const latest = (runner, chart) => runner.series[chart.series.at(-1)];
const isOpen = (chart) => chart.marks.some((mark) => mark.tone === "regression");

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}

function chosenView() {
  return { from: Math.max(chosenRunner().runs.length - controls.span.value, 0), fromZero: controls.zero.checked };
}

function trendParts(runner, chart, view, label = chart.label) {
  const lines = chart.series.map((index) => runner.series[index]);
  const restarts = lines.slice(1).map(firstRun).map((run) => ({
    first: run, last: run, tone: "restart", weight: 0, label: "restart", detail: "Earlier values are not comparable",
  }));
  const series = lines.at(-1);
  const [, note] = [
    [series.stopped, "stopped at "],
    [!series.current, "ended at "],
    [lastRun(series) < runner.runs.length - 1, "last seen at "],
    [series.spikes.includes(lastRun(series)), "spike to "],
  ].find(([holds]) => holds) ?? [];
  const value = amount(valuesOf(series).get(lastRun(series)), series.unit);
  const styled = lines.map((each) => ({ series: each, style: each.current ? "" : "former" }));
  return [
    html(
      "figcaption",
      {},
      html("code", { title: chart.name }, breakable(label)),
      html("span", { title: "The latest result" }, note && html("small", {}, note), value),
    ),
    new Chart(runner, chart.name, styled, [...chart.marks, ...restarts], view).node,
  ];
}

function trendCard(runner, chart) {
  const attributes = { id: chart.id, class: isOpen(chart) ? "regression" : "" };
  return html("figure", attributes, trendParts(runner, chart, chosenView));
}

function comparisonCard(runner, { heading, label, run, variants }) {
  const names = runner.comparisons.filter((each) => each.heading === heading).flatMap((each) => each.variants);
  const colours = [...new Set(names.map((each) => each.name))];
  const lines = variants.map(({ name, series }) => ({
    name, series: runner.series[series], style: `variant-${colours.indexOf(name) % 4}`,
  }));
  const most = Math.max(...variants.map((each) => each.value));
  const bar = ({ name, value, ratio, close }, k) =>
    html(
      "div",
      { class: lines[k].style },
      html("code", {}, name),
      html("i", { style: `width:${(100 * value) / most}%` }),
      html("span", {}, amount(valuesOf(lines[k].series).get(run), lines[k].series.unit)),
      html("span", { class: "faint" }, `${close ? "\u2248" : ""}${ratio.toFixed(ratio < 10 ? 2 : 0)}\u00d7`),
    );
  const isShort = lines.some(({ series }) => series.noise === null);
  const remark = `at ${runner.runs[run][0]}${isShort ? ", noise unknown" : ""}`;
  return html(
    "figure",
    {},
    html("figcaption", {}, html("code", {}, label), html("span", {}, html("small", {}, remark))),
    html("div", { class: "bars" }, variants.map(bar)),
    new Chart(runner, `${heading} ${label}`, lines, [], chosenView).node,
  );
}

// Fills a section with headings and their first cards, and with `wanted` however far down it is.
function layOut(section, items, card, wanted) {
  const groups = grouped(items, (item) => item.heading);
  const share = 6 * Math.max(Math.floor(CARDS / groups.size / 6), 1);
  const holder = section.querySelector(".groups");
  for (const plot of holder.querySelectorAll(".plot")) Chart.nearby.unobserve(plot);
  holder.replaceChildren();
  for (const [heading, members] of groups) {
    const [grid, button] = [html("div", { class: "grid" }), html("button", { type: "button" })];
    const add = (count) => {
      const cards = members.slice(grid.children.length, grid.children.length + count).map(card);
      fill(grid, {}, cards);
      button.hidden = grid.children.length === members.length;
      button.textContent = `Show ${Math.min(members.length - grid.children.length, MORE)} more`;
      return cards;
    };
    add(Math.max(share, members.indexOf(wanted) + 1));
    button.addEventListener("click", () => add(MORE)[0].querySelector(".plot").focus({ preventScroll: true }));
    holder.append(html("h3", {}, `${heading} `, html("small", {}, String(members.length))), grid, button);
  }
  if (!items.length) holder.append(html("p", {}, "Nothing matches."));
}

function showCharts(wanted) {
  const runner = chosenRunner();
  const words = controls.filter.value.toLowerCase().split(/\s+/);
  const matches = (index, ...texts) =>
    runner.series[index].measure === controls.measure.value &&
    words.every((word) => texts.some((text) => text.toLowerCase().includes(word)));
  const rank = (chart) =>
    [isOpen(chart), latest(runner, chart).current && chart.marks.length > 0, latest(runner, chart).current, true]
      .indexOf(true) + 4 * chart.calibration;
  const charts = runner.charts.filter((chart) => matches(chart.series[0], chart.name, chart.label));
  const [trends, variants] = ["trends", "variants"].map((id) => document.getElementById(id));
  Chart.active?.select(null);
  trends.querySelector("h2 small").textContent = plural(charts.length, "chart") + where(runner);
  layOut(trends, charts.sort((a, b) => rank(a) - rank(b)), (chart) => trendCard(runner, chart), wanted);
  if (!variants) return;
  const comparisons = runner.comparisons.filter((each) =>
    matches(each.variants[0].series, each.heading, each.label, ...each.variants.map((v) => runner.names[v.series])),
  );
  variants.querySelector("h2 small").textContent = plural(comparisons.length, "comparison") + where(runner);
  layOut(variants, comparisons, (comparison) => comparisonCard(runner, comparison));
}

// A choice outlasts a change of its options, if it is still among them.
function offer(select, options, fallback) {
  const values = options.map(([value]) => String(value));
  const kept = [select.value, fallback, values[0]].find((value) => values.includes(value));
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  select.value = kept;
  select.hidden = options.length < 2;
}

function offerChoices() {
  const { series, runs, changes } = chosenRunner();
  const open = changes.filter((mark) => mark.tone === "regression");
  const oldest = open.reduce((run, mark) => Math.min(run, mark.first), runs.length);
  const measures = ["Time", "Rate", "Memory", "Other"].filter((name) => series.some((each) => each.measure === name));
  const spans = SPANS.filter((span) => span * 1.25 < runs.length).map((span) => [span, `Last ${span} runs`]);
  const enough = SPANS.find((span) => span >= Math.max(runs.length - oldest + LEAD, 100));
  offer(controls.measure, measures.map((name) => [name, name]));
  offer(controls.span, [[Infinity, `All ${plural(runs.length, "run")}`], ...spans.reverse()], String(enough));
}

// A link names a chart, and after an @ the run that must be in view.
function find(link) {
  const [id, run] = link.split("@");
  const runner = data.runners.find((each) => each.byId.has(id));
  return runner && { runner, chart: runner.byId.get(id), since: runner.runs.length - (run ?? Infinity) };
}

function follow(hash) {
  const { runner, chart, since } = find(hash.slice(1)) ?? {};
  if (!chart) return;
  controls.runner.value = data.runners.indexOf(runner);
  offerChoices();
  controls.filter.value = "";
  controls.measure.value = latest(runner, chart).measure;
  const wide = [...controls.span].map((each) => each.value).filter((span) => span >= since + LEAD);
  controls.span.value = Math.max(controls.span.value, Math.min(...wide));
  showCharts(chart);
  const card = document.getElementById(chart.id);
  card.classList.add("target");
  card.scrollIntoView({ block: "center" });
  card.querySelector(".plot").focus({ preventScroll: true });
}

function start() {
  for (const runner of data.runners) {
    const marks = grouped(runner.changes, (mark) => mark.series);
    Object.assign(runner, { byId: new Map(), names: [] });
    for (const chart of runner.charts) {
      chart.marks = chart.series.flatMap((index) => marks.get(index) ?? []);
      runner.byId.set(chart.id, chart);
      for (const index of chart.series) runner.names[index] = chart.name;
    }
  }
  for (const figure of document.querySelectorAll("[data-chart]")) {
    const { runner, chart, since } = find(figure.dataset.chart);
    const from = Math.max(runner.runs.length - Math.max(2 * since, since + 40), 0);
    const label = (chart.label === chart.name ? chart.name : `${chart.heading} ${chart.label}`) + where(runner);
    figure.append(...trendParts(runner, chart, () => ({ from, fromZero: controls.zero.checked }), label));
  }
  const troubled = data.runners.findIndex((runner) => runner.charts.some(isOpen));
  offer(controls.runner, data.runners.map((runner, k) => [k, runner.name]), String(troubled));
  offerChoices();
  document.getElementById("charts").hidden = false;
  showCharts();
  follow(location.hash);

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target === controls.zero || target === controls.span) return Chart.redraw();
    offerChoices();
    showCharts();
    const trends = document.getElementById("trends");
    if (trends.getBoundingClientRect().top < 0) trends.scrollIntoView();
  });
  addEventListener("resize", () => Chart.redraw());
  addEventListener("beforeprint", () => Chart.redraw(".plot"));
  addEventListener("hashchange", () => follow(location.hash));
  addEventListener("pointerdown", ({ target }) => target.closest(".plot") || Chart.active?.select(null));
  addEventListener("click", (event) => {
    // A second click on a link changes no hash.
    if (!location.hash.startsWith("#chart-") || event.target.closest("a")?.hash !== location.hash) return;
    event.preventDefault();
    follow(location.hash);
  });
}

for (const time of document.querySelectorAll("time")) {
  const moment = Date.parse(time.dateTime);
  if (moment <= Date.now()) time.append(`, ${age(moment)}`);
  time.classList.toggle("late", time.id === "made" && Date.now() - moment > STALE);
}
if (form) start();
