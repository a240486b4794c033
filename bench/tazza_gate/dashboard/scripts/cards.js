// The small charts of the front page. Each is a link to its large one.

const VARIANT_COLOURS = 5; // in chart.css

// Draws a chart in the node, from the run `from` on, and from `start` unless raw values are shown.
// A click opens it large, at the run under the pointer.
function smallPlot(node, chart, from, start = chart.start) {
  const { runs } = chart.runner;
  return new Plot(node, chart, {
    shown: () => ({ from: Math.max(from, view.raw ? 0 : start), to: runs.length - 1, zero: view.zero, raw: view.raw }),
    pick: (run) => go(largeView(chart, { run: runs[run]?.key }), { scrolls: true }),
  }).node;
}

function card(chart, from, label, figure, ...parts) {
  const name = html("a", { href: link(largeView(chart)), title: chart.name }, html("code", {}, breakable(label)));
  return html(
    "figure",
    { class: isOpen(chart) && chart.series[0].unit !== null ? "regression" : "" },
    html("figcaption", {}, name, html("span", {}, figure)),
    parts,
    smallPlot(html("div", { class: "plot" }), chart, from),
  );
}

function trendCard(chart, from) {
  const series = chart.series.at(-1);
  const latest = pointsOf(series).at(-1);
  const [, note] = [
    [series.stopped, "stopped at "],
    [!series.current, "ended at "],
    [latest.run < chart.runner.runs.length - 1, "last seen at "],
    [latest.isSpike, "spike to "],
  ].find(([holds]) => holds) ?? [];
  return card(chart, from, chart.label, [note && html("small", {}, note), amount(latest.value, series.unit)]);
}

// Its figure is the trend's, since one run of raw times may be far off.
function wholeCard(chart) {
  const [series] = chart.series;
  const level = series.trend.at(-1)?.[1] ?? pointsOf(series).at(-1).value;
  const first = chart.runner.runs[firstRun(series)];
  const since = html("small", {}, ` since ${first.tags[0] || dayOf(first) || first.key}`);
  return card(chart, 0, chart.label + onRunner(chart.runner), [change(level), since]);
}

// Gives a variant one colour under its whole heading.
function colourVariants({ comparisons }) {
  for (const group of Map.groupBy(comparisons, (each) => each.heading).values()) {
    const variants = group.flatMap((each) => each.variants);
    const names = [...new Set(variants.map((each) => each.name))];
    for (const each of variants) each.style = `variant-${names.indexOf(each.name) % VARIANT_COLOURS}`;
  }
}

function variantBars({ variants, series, run }) {
  const most = Math.max(...variants.map((each) => each.ratio));
  const bar = ({ name, style, ratio, close }, k) =>
    html(
      "div",
      { class: style },
      html("code", {}, name),
      html("i", { style: `width:${(100 * ratio) / most}%` }),
      html("span", {}, amount(pointAt(series[k], run).value, series[k].unit)),
      html("span", { class: "faint" }, `${close ? "\u2248" : ""}${ratio.toFixed(ratio < 10 ? 2 : 0)}\u00d7`),
    );
  return html("div", { class: "bars" }, variants.map(bar));
}

function comparisonCard(chart, from) {
  const isShort = chart.series.some((series) => series.noise === null);
  const remark = `at ${chart.runner.runs[chart.run].key}${isShort ? ", noise unknown" : ""}`;
  return card(chart, from, chart.label, html("small", {}, remark), variantBars(chart));
}
