// The view that compares two runs: one overall figure for each measure, and then each benchmark, the worst first.

const NOT_CODE = { machine: "the machine", environment: "the environment" }; // by a mark's kind
const GROUPS = { // each with its tone
  Worse: "regression", "Perhaps worse": "undecided", Better: "faster", "Perhaps better": "", Changed: "changed",
  "Perhaps changed": "", Spikes: "", "No interval": "", "No clear change": "", Calibration: "",
};

function startCompare() {
  const form = byId("ends");
  form.addEventListener("change", ({ target }) => go({ ...view, [target.name]: target.value }));
  // A browser suggests only what begins like a field's text, so that text steps aside while the field has the focus.
  for (const field of form.querySelectorAll("[list]")) {
    field.addEventListener("focus", () => ([field.placeholder, field.value] = [field.value, ""]));
    field.addEventListener("blur", () => (field.value ||= view[field.name] ?? ""));
  }
  byId("swap").addEventListener("click", () => go({ ...view, base: view.head, head: view.base }));
}

// The names of the two runs: by default the latest tag before the newest run, or else the first run, and the newest.
// Runs from before the steady values are passed over, since they cannot be compared with those.
function endsOf(runner) {
  const [first, newest] = [runner.wholes[0]?.start ?? 0, runner.runs.length - 1];
  const tagged = runner.runs.findLastIndex((run, index) => run.tags.length && index < newest);
  return { base: view.base || nameOf(runner, Math.max(tagged, first)), head: view.head || nameOf(runner, newest) };
}

const harmOf = ({ size }, measure) => size * (measure === "Rate" ? -1 : 1);
const intervalOf = ({ size, margins }) =>
  `${change(Math.exp(size - margins.below))} to ${change(Math.exp(size + margins.above))}`;

// The marks between a row's two values that are not the code's doing.
function foreignMarks({ chart, before, after }) {
  const [first, last] = extremes([before.run, after.run]);
  return chart.marks.filter((mark) => NOT_CODE[mark.kind] && mark.last > first && mark.first <= last);
}

function groupOf(estimate, measure, count) {
  if (!estimate.margins) return estimate.isSpike ? "Spikes" : "No interval";
  if (!isLikely(estimate)) return "No clear change";
  const word = measure === "Other" ? "Changed" : harmOf(estimate, measure) > 0 ? "Worse" : "Better";
  return isSure(estimate, count) ? word : `Perhaps ${word.toLowerCase()}`;
}

function overallTile(measure, rows) {
  const overall = overallOf(rows);
  if (!overall) return null;
  const { counted, margins, size } = overall;
  const caveats = Object.entries(NOT_CODE).map(([kind, cause]) => {
    const { length } = counted.filter((row) => foreignMarks(row).some((mark) => mark.kind === kind));
    return length && html("div", { class: "caveat" }, `Includes a change of ${cause} in ${length}`);
  });
  const others = rows.length - counted.length;
  return html(
    "div",
    { class: GROUPS[groupOf(overall, measure, 1)] },
    html("h2", {}, `${measure} overall`),
    html("b", {}, change(Math.exp(size))),
    html("div", {}, margins ? `95% interval ${intervalOf(overall)}` : "Too few results for an interval"),
    html("div", { class: "faint" }, `Geometric mean of ${plural(counted.length, "benchmark")}`),
    others && html("div", { class: "caveat" }, `Leaves out ${others} without an interval`),
    caveats,
  );
}

// A change and its interval on a line whose middle is no change, and whose ends are `reach` either way.
function intervalBar({ size, margins }, reach) {
  const at = (value) => 50 + 50 * clamp(value / reach, -1, 1);
  const [low, high] = margins ? [at(size - margins.below), at(size + margins.above)] : [at(size), at(size)];
  const parts = [html("i", { style: `left:${low}%;width:${high - low}%` }), html("u", { style: `left:${at(size)}%` })];
  return html("div", { class: "interval" }, parts);
}

function chartLink(chart, ends) {
  const [from, to] = extremes([ends.base, ends.head]);
  const href = link(largeView(chart, keysOf(chart, { from, to, selected: ends.head })));
  const isPlain = chart.measure === "Time" || chart.name.toLowerCase().includes(chart.measure.toLowerCase());
  const remark = [!isPlain && chart.measure, chart.settings].filter(Boolean).join(", ");
  return [html("a", { href }, html("code", {}, breakable(chart.name))), remark && html("small", {}, ` ${remark}`)];
}

function comparedRow(row, ends, reach) {
  const { chart, series, before, after, size, margins } = row;
  const standIns = [[before, ends.base], [after, ends.head]].filter(([point, run]) => point.run !== run);
  const standIn = ([{ run, spike }, asked]) =>
    `${nameOf(chart.runner, run)} stands in for ${spike ? `a spike of ${amount(spike.value, series.unit)} at ` : ""}` +
    nameOf(chart.runner, spike?.run ?? asked);
  const caveats = [...standIns.map(standIn), ...foreignMarks(row).map((mark) => `includes ${mark.label}`)];
  return html(
    "tr",
    {},
    html("th", { scope: "row" }, chartLink(chart, ends), html("div", { class: "caveat" }, caveats.join("; "))),
    html("td", {}, `${amount(before.value, series.unit)} to ${amount(after.value, series.unit)}`),
    html("td", {}, html("b", {}, change(Math.exp(size)))),
    html("td", {}, row.isCarried ? "carried over" : margins ? intervalOf(row) : row.isSpike ? "a spike" : "unknown"),
    html("td", {}, intervalBar(row, reach)),
  );
}

function uncomparedRow({ chart, problem }, ends) {
  const reason = {
    restarted: "Its series restarted in between",
    "only base": `No result at ${view.head}`,
    "only head": `No result at ${view.base}`,
    "not between": "Not measured in between",
  }[problem];
  return html("tr", {}, html("th", { scope: "row" }, chartLink(chart, ends)), html("td", { colspan: 4 }, reason));
}

function tableGroup(heading, rows) {
  const title = html("th", { colspan: 5, scope: "rowgroup" }, `${heading} `, html("small", {}, String(rows.length)));
  return rows.length && html("tbody", { class: GROUPS[heading] ?? "" }, html("tr", {}, title), rows);
}

function showDifferences(runner, ends) {
  const found = runner.charts.filter((chart) => matches(chart, view.q));
  const all = found.map((chart) => compareChart(chart, ends.base, ends.head));
  const rows = all.filter((row) => !row.problem);
  const ofCode = rows.filter((row) => !row.chart.calibration);
  const measures = Map.groupBy(ofCode, (row) => row.chart.measure);
  const judged = MEASURES.filter((measure) => measure !== "Other" && measures.has(measure));
  refill(byId("overall"), judged.map((measure) => overallTile(measure, measures.get(measure))));

  rows.sort((a, b) => harmOf(b, b.chart.measure) - harmOf(a, a.chart.measure));
  const groups = Map.groupBy(rows, (row) =>
    row.chart.calibration ? "Calibration" : groupOf(row, row.chart.measure, ofCode.length),
  );
  for (const name of ["Better", "Perhaps better"]) groups.get(name)?.reverse();
  const reach = 1.2 * rows.reduce((most, row) => Math.max(most, Math.abs(row.size)), LEAST_SPAN);
  const uncompared = all.filter((row) => row.problem && row.problem !== "neither");
  const [table, tableRow] = [byId("differences"), (row) => comparedRow(row, ends, reach)];
  refill(
    table,
    table.tHead,
    Object.keys(GROUPS).map((name) => tableGroup(name, (groups.get(name) ?? []).map(tableRow))),
    tableGroup("Not compared", uncompared.map((row) => uncomparedRow(row, ends))),
  );
  return rows.length + uncompared.length;
}

function showCompare() {
  const runner = runnerNamed(view.runner);
  const names = { ...endsOf(runner), runner: data.runners.length > 1 ? runner.name : view.runner };
  // The defaults go into the address, so that a link shows the same two runs on a later day.
  if (link({ ...view, ...names }) !== link(view)) return amend(names);
  const { elements } = byId("ends");
  offer(elements.runner, data.runners.map((each) => [each.name, each.label]), runner.name);
  suggestRuns(runner);
  const [base, head] = ["base", "head"].map((end) => {
    const found = findRun(runner, view[end]);
    elements[end].value = view[end];
    refill(byId(`${end}-run`), !found.problem && describeRun(runner.runs[found.index]));
    return found;
  });
  const problem =
    base.problem ??
    head.problem ??
    (base.index === head.index ? "These are one run. Choose two." : null) ??
    (showDifferences(runner, { base: base.index, head: head.index }) ? "" : "No benchmark matches in these runs.");
  byId("compare-problem").textContent = problem;
  byId("compared").hidden = Boolean(problem);
}
