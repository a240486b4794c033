// Reads the data that charts.py and packing.py put into the page.

const data = JSON.parse(byId("data").textContent);
const MEASURES = ["Time", "Rate", "Memory", "Other"];
const chartsById = new Map();

// Replaces each index by what it points to.
for (const runner of data.runners) {
  for (const chart of [...runner.charts, ...runner.wholes, ...runner.comparisons]) {
    chart.runner = runner;
    chart.series = chart.series.map((index) => runner.series[index]);
    chartsById.set(chart.id, chart);
  }
}

const allCharts = data.runners.flatMap((runner) => runner.charts);
const isOpen = (chart) => chart.marks.some((mark) => mark.tone === "regression");
const onRunner = (runner) => (data.runners.length > 1 ? ` on ${runner.label}` : "");
const firstRun = (series) => series.stretches[0][0];
const lastRun = (series) => series.stretches.at(-1)[0] + series.stretches.at(-1)[1] - 1;

// The runner of that name, or else the first with an open regression.
const runnerNamed = (name) =>
  data.runners.find((each) => each.name === name) ??
  data.runners.find((each) => each.charts.some(isOpen)) ??
  data.runners[0];

// Says whether each of the query's words is in one of the chart's names, its measure or its runner's name.
function matches(chart, query = "") {
  const variants = chart.variants?.flatMap((each) => [each.name, each.benchmark]) ?? [];
  const text = [chart.name, chart.label, chart.measure, chart.runner.name, ...variants].join("\n").toLowerCase();
  return query.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

// A series' points, oldest first, unpacked on first use. `low`, `high` and `raw` are null where they are unknown.
// `measured` is the run itself, or the earlier one whose value it carries because nothing that runs has changed.
function pointsOf(series) {
  if (series.points) return series.points;
  const [spikes, carried] = [new Set(series.spikes), new Set(series.carried)];
  let [level, measured] = [0, firstRun(series)];
  const beside = (offset) => (typeof offset === "number" ? Math.exp((level + offset) / data.grain) : null);
  series.points = [];
  for (const [first, count] of series.stretches) {
    for (let run = first; run < first + count; run++) {
      const k = series.points.length;
      level += series.steps[k];
      const [low, high, raw] = [beside(series.lows[k]), beside(series.highs[k]), beside(series.raw[k])];
      if (!carried.has(run)) measured = run;
      series.points.push({ run, measured, value: beside(0), low, high, raw, isSpike: spikes.has(run) });
    }
  }
  return series.points;
}

const pointAt = (series, run) => pointsOf(series).find((point) => point.run === run);

// The runs in which any of a chart's series has a value, in order.
const runsOf = (chart) =>
  (chart.runs ??= [...new Set(chart.series.flatMap(pointsOf).map((point) => point.run))].sort((a, b) => a - b));

// The trend's value at a run. A ramp is straight in logarithms.
function trendAt({ trend }, run) {
  const next = trend.findIndex(([corner]) => corner >= run);
  if (next <= 0) return trend.at(next)[1];
  const [[start, before], [end, after]] = [trend[next - 1], trend[next]];
  return before === after ? before : before * (after / before) ** ((run - start) / (end - start));
}

// The corners of the trend's line between two runs. A ramp has one at each run.
function trendOf(series, from, to) {
  return series.trend.slice(1).flatMap(([end, after], k) => {
    const [start, before] = series.trend[k];
    const [first, last] = [Math.max(start, from), Math.min(end, to)];
    if (first > last) return [];
    const runs = before === after ? [first, last] : Array.from({ length: last - first + 1 }, (_, n) => first + n);
    return runs.map((run) => ({ run, value: trendAt(series, run) }));
  });
}
