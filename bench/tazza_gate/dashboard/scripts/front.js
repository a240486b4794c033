// The front page: the summary with its small charts, and under it all the charts, or those that a search finds.

const SPANS = [30, 100, 300]; // runs
const USUAL_SPAN = 100; // runs, of which each still has a pixel or two in a small chart
const LEAD = 10; // runs to show before an open regression
const CARDS = 60; // shown at first, over all the headings
const ROW = 6; // a heading shows a multiple of this, which fills the rows of one, two or three columns

function startFront() {
  const { elements } = byId("controls");
  data.runners.forEach(colourVariants);
  for (const node of document.querySelectorAll("[data-chart]")) {
    const chart = chartsById.get(node.dataset.chart);
    const [run, name] = [Number(node.dataset.run), node.parentNode.querySelector("h3 code")];
    refill(name, breakable(name.textContent));
    const lead = Math.max(chart.runner.runs.length - run, 4 * LEAD);
    smallPlot(node, chart, run - lead, run > chart.start ? chart.start : 0);
  }
  const wholes = data.runners.flatMap((runner) => runner.wholes);
  if (wholes.length) refill(byId("whole").querySelector(".grid"), wholes.map(wholeCard));
  for (const select of [elements.runner, elements.measure, elements.last]) {
    select.addEventListener("change", () => go({ ...view, [select.name]: select.value }));
  }
  for (const fold of document.querySelectorAll("details")) {
    fold.addEventListener("toggle", () => {
      const place = view.place === fold.id ? "" : view.place; // or it could not be closed
      if (fold.open !== view.open.includes(fold.id)) amend({ place, open: withFold(fold.id, fold.open) });
    });
  }
}

// Fills the menus. Returns the runner, the measure and the number of runs that the view asks for, or the defaults.
function frontChoices() {
  const { elements } = byId("controls");
  const runner = runnerNamed(view.runner);
  const { runs, charts } = runner;
  const measures = MEASURES.filter((name) => charts.some((chart) => chart.measure === name));
  const measure = measures.includes(view.measure) ? view.measure : measures[0];
  const open = charts.flatMap((chart) => chart.marks).filter((mark) => mark.tone === "regression");
  const oldest = open.reduce((run, mark) => Math.min(run, mark.first), runs.length);
  const spans = SPANS.filter((span) => span * 1.25 < runs.length);
  const enough = spans.find((span) => span >= Math.max(runs.length - oldest + LEAD, USUAL_SPAN)) ?? "all";
  const last = ["all", ...spans].find((span) => String(span) === view.last) ?? enough;
  const offered = spans.toReversed().map((span) => [span, `Last ${span} runs`]);
  offer(elements.runner, view.q ? [] : data.runners.map((each) => [each.name, each.label]), runner.name);
  offer(elements.measure, view.q ? [] : measures.map((name) => [name, name]), measure);
  offer(elements.last, [["all", "All runs"], ...offered], last);
  return { runner, measure, last: last === "all" ? Infinity : last };
}

// Open regressions come first, then other changes, and last what has ended and the calibration.
function rankOf(chart) {
  const { current } = chart.series.at(-1);
  return [isOpen(chart), current && chart.marks.length > 0, current, true].indexOf(true) + 4 * chart.calibration;
}

// Fills a section with headings and their first cards, or all the cards of a heading that the view has open.
function layOut(section, charts, noun, makeCard) {
  const isMixed = new Set(charts.map((chart) => chart.measure)).size > 1;
  const headingOf = ({ heading, measure, runner }) =>
    view.q ? `${heading}${isMixed ? ` \u00b7 ${measure}` : ""}${onRunner(runner)}` : heading;
  const groups = Map.groupBy(charts, headingOf);
  const usual = ROW * Math.max(Math.floor(CARDS / groups.size / ROW), 1);
  const group = ([heading, members]) => {
    const fold = `${section.id}:${heading}`;
    const shown = view.open.includes(fold) ? members : members.slice(0, usual);
    const more = html("button", { type: "button" }, `Show ${members.length - usual} more`);
    more.addEventListener("click", () => {
      const next = [...section.querySelectorAll("figure")].indexOf(more.previousSibling.lastChild) + 1;
      amend({ open: withFold(fold, true) });
      section.querySelectorAll("figure a")[next].focus({ preventScroll: true });
    });
    return [
      html("h3", {}, `${heading} `, html("small", {}, String(members.length))),
      html("div", { class: "grid" }, shown.map(makeCard)),
      shown.length < members.length && more,
    ];
  };
  Plot.forget(section);
  section.querySelector("h2 small").textContent = plural(charts.length, noun);
  refill(section.querySelector(".groups"), charts.length ? [...groups].map(group) : html("p", {}, "Nothing matches."));
}

function showFront() {
  byId("summary").hidden = Boolean(view.q);
  for (const fold of document.querySelectorAll("details")) {
    fold.open = view.open.includes(fold.id) || fold.id === view.place;
  }
  // The cards stay while a chart is open, so that Back finds the one that had the focus.
  const laidOut = link({ ...view, place: "", open: view.open.filter((name) => !byId(name)) });
  if (byId("charts").dataset.view === laidOut) return;
  byId("charts").dataset.view = laidOut;
  const { runner, measure, last } = frontChoices();
  const isShown = (chart) => (view.q ? matches(chart, view.q) : chart.runner === runner && chart.measure === measure);
  const from = (chart) => chart.runner.runs.length - last;
  const charts = allCharts.filter(isShown).sort((a, b) => rankOf(a) - rankOf(b));
  layOut(byId("trends"), charts, "chart", (chart) => trendCard(chart, from(chart)));
  if (byId("variants")) {
    const comparisons = data.runners.flatMap((each) => each.comparisons).filter(isShown);
    byId("variants").hidden = !comparisons.length;
    layOut(byId("variants"), comparisons, "comparison", (chart) => comparisonCard(chart, from(chart)));
  }
  Plot.redraw();
}
