// The arithmetic of a comparison between two runs. Sizes and margins are logarithms of ratios; margins are for 95%.

const LEAST_CHANGE = Math.log(1.01); // unchanged code can seem to move this much, even in paired measurements
const WIDENING = 0.47; // sqrt(1 + this * ln(n)) is the ratio of the normal quantiles for 5% / n and 5%, to within 2%

// Whether a series can speak for a run: it has begun by then, and either goes on or is still expected to.
const covers = (series, run) =>
  firstRun(series) <= run && (run <= lastRun(series) || (series.current && !series.stopped));

// How far below and above a point its true value may lie: by its own interval, or else by the series' noise.
function marginsOf(series, { value, low, high, isSpike }) {
  if (low && high) return { below: Math.log(value / low), above: Math.log(high / value) };
  return series.margin === null || isSpike ? null : { below: series.margin, above: series.margin };
}

// The point that speaks for a run: its own, or the latest before it. A spike gives way to its neighbour on the same
// level, unless it is steady, and so the commit's own, or ends the series, and so may be the start of a change.
function pointFor(series, run) {
  const points = pointsOf(series);
  const own = points.findLast((point) => point.run <= run);
  if (!own.isSpike || series.paired) return own;
  const later = points.find((point) => point.run > own.run && !point.isSpike);
  const earlier = points.findLast((point) => point.run < own.run && !point.isSpike) ?? later;
  const distance = (point) => Math.abs(trendAt(series, point.run) - trendAt(series, own.run));
  return later ? { ...(distance(later) < distance(earlier) ? later : earlier), spike: own } : own;
}

// Compares a chart's values at two runs. Where it cannot, the row has only a `problem`.
function compareChart(chart, base, head) {
  const series = chart.series.findLast((each) => covers(each, base) && covers(each, head));
  if (!series) {
    const [atBase, atHead] = [base, head].map((run) => chart.series.some((each) => covers(each, run)));
    return { chart, problem: atBase && atHead ? "restarted" : atBase ? "only base" : atHead ? "only head" : "neither" };
  }
  const [before, after] = [base, head].map((run) => pointFor(series, run));
  if (before.run === after.run) return { chart, problem: "not between" };
  const isCarried = before.measured === after.measured;
  if (isCarried) return { chart, series, before, after, size: 0, margins: { below: 0, above: 0 }, isCarried };
  const [a, b] = [before, after].map((point) => marginsOf(series, point));
  const margins = a && b && { below: Math.hypot(a.above, b.below), above: Math.hypot(a.below, b.above) };
  const isSpike = !margins && (before.isSpike || after.isSpike);
  return { chart, series, before, after, size: Math.log(after.value / before.value), margins, isSpike };
}

const towardsZero = ({ size, margins }) => margins[size > 0 ? "below" : "above"];
const isLikely = (estimate) => Math.abs(estimate.size) > Math.max(towardsZero(estimate), LEAST_CHANGE);

// Says whether a change is beyond doubt, even as one among `count`, of which 1 in 20 would be likely by chance.
const isSure = (estimate, count) =>
  Math.abs(estimate.size) > Math.sqrt(1 + WIDENING * Math.log(count)) * towardsZero(estimate) + LEAST_CHANGE;

// The margin of one run's mean over the series, from how far that mean has strayed from their trends in all the runs.
// Noise that the benchmarks share, such as a slow night's, does not average out.
function sharedMargin(series, runs) {
  const [sums, counts] = [new Float64Array(runs), new Float64Array(runs)];
  for (const each of series.filter(({ noise, trend }) => noise && trend.length)) {
    for (const { run, value, isSpike } of pointsOf(each)) {
      if (isSpike) continue;
      sums[run] += (Math.log(value / trendAt(each, run)) * each.margin) / each.noise;
      counts[run] += 1;
    }
  }
  const means = [...sums.keys()].filter((run) => counts[run]).map((run) => sums[run] / counts[run]);
  return means.length ? rootMeanSquare(means) : 0;
}

// The geometric mean of the rows that have intervals or, if none has, of those that are no spikes. Null without any.
function overallOf(rows) {
  const certain = rows.filter((row) => row.margins);
  const counted = certain.length ? certain : rows.filter((row) => !row.isSpike);
  if (!counted.length) return null;
  const measured = certain.filter((row) => !row.isCarried).map((row) => row.series);
  const ofOneRun = (sharedMargin(measured, rows[0].chart.runner.runs.length) * measured.length) / counted.length;
  const shared = Math.SQRT2 * ofOneRun;
  const margin = (side) =>
    Math.max(rootMeanSquare(certain.map((row) => row.margins[side])) / Math.sqrt(certain.length), shared);
  const margins = certain.length ? { below: margin("below"), above: margin("above") } : null;
  return { size: sum(counted.map((row) => row.size)) / counted.length, margins, counted };
}
