// One chart at full size, with its controls, the selected run and its changes.

const large = { chart: null, stretch: null, plots: [] };

function startLarge() {
  const select = (run) => run !== undefined && amend(keysOf(large.chart, selecting(large.stretch, run)));
  const zoom = (from, to) => {
    const selected = clamp(large.stretch.selected, from, to);
    go({ ...view, ...keysOf(large.chart, { from, to, selected }) });
  };
  const options = () => ({ zero: view.zero, raw: view.raw, selected: large.stretch.selected });
  const everything = () => ({ from: 0, to: large.chart.runner.runs.length - 1 });
  const shaded = () => [large.stretch.from, large.stretch.to];
  large.plots = [
    new Plot(byId("large-plot"), null, { pick: select, zoom, shown: () => ({ ...large.stretch, ...options() }) }),
    new Plot(byId("all-runs"), null, { pick: select, zoom, shown: () => ({ ...everything(), shaded: shaded() }) }),
  ];
  for (const button of byId("large").querySelectorAll("[data-action]")) {
    button.addEventListener("click", () => act(ACTIONS[button.dataset.action]));
  }
  for (const field of byId("stretch").querySelectorAll("[list]")) {
    field.addEventListener("change", () => go({ ...view, place: large.chart.id, [field.name]: field.value, run: "" }));
  }
  addEventListener("keydown", pressOnLarge);
}

// The stretch that an action leads to, or undefined if it would change nothing.
function outcomeOf(action) {
  const next = action.next(large.chart, large.stretch);
  return next && ["from", "to", "selected"].some((key) => next[key] !== large.stretch[key]) ? next : undefined;
}

function act(action) {
  const next = outcomeOf(action);
  if (next && action.isZoom) go({ ...view, ...keysOf(large.chart, next) });
  else if (next) amend(keysOf(large.chart, next));
}

function pressOnLarge(event) {
  if (byId("large").hidden || isTyping(event) || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape") return byId("close").click();
  const action = Object.values(ACTIONS).find(({ keys }) => keys.includes(event.key));
  if (!action) return;
  event.preventDefault();
  act(action);
}

// Says what kind of values a series has, and how much they vary.
function describeSeries(series) {
  if (series.unit === null) return "The geometric mean of the benchmarks, as a change since the first run";
  const apart = pointsOf(series).filter((point) => point.raw).map((point) => Math.log(point.raw / point.value));
  const middle = sum(apart) / apart.length;
  const parts = [
    series.paired && "Steady values, from paired measurements",
    series.noise !== null && `Noise ${share(series.noise)}`,
    apart.length > 1 && `Raw values vary by ${share(rootMeanSquare(apart.map((each) => each - middle)))} about them`,
  ];
  return parts.filter(Boolean).join(" \u00b7 ");
}

function describeChart(chart) {
  const stem = ({ name }) => name.replace(/ \(memory\)$/, "");
  const related = allCharts.filter((other) => stem(other) === stem(chart) && other !== chart);
  const title = ({ measure, runner, settings }) => [measure + onRunner(runner), settings].filter(Boolean).join(", ");
  const about = [title(chart), !chart.variants && describeSeries(chart.series.at(-1))];
  refill(byId("large-name"), breakable(chart.name));
  refill(
    byId("large-about"),
    about.filter(Boolean).join(" \u00b7 "),
    related.map((other) => [" \u00b7 ", html("a", { href: link(largeView(other)) }, title(other))]),
    chart.variants && variantBars(chart),
  );
  const row = (mark) => {
    const button = html("button", { type: "button", class: "plain" }, html("b", {}, mark.label));
    button.addEventListener("click", () => {
      act({ next: (_, now) => zoomed(chart, { ...now, selected: mark.first }, 1) });
      byId("large-plot").focus();
    });
    const detail = html("div", { class: "faint" }, [mark.size, mark.note].filter(Boolean).join("; "));
    const run = describeRun(chart.runner.runs[mark.first]);
    return html("li", { class: mark.tone }, button, html("div", {}, run, detail));
  };
  refill(byId("large-changes").querySelector("ul"), chart.marks.toSorted((a, b) => b.first - a.first).map(row));
  byId("large-changes").hidden = !chart.marks.length;
}

function showLarge(chart) {
  const { runner } = chart;
  if (large.chart !== chart) describeChart(chart);
  const stretch = stretchOf(chart);
  Object.assign(large, { chart, stretch });
  const [base, head] = [stretch.from, stretch.to].map((run) => nameOf(runner, run));
  const { elements } = byId("stretch");
  [elements.from.value, elements.to.value] = [view.from ?? "", view.to ?? ""];
  [elements.from.placeholder, elements.to.placeholder] = [base, head];
  elements.raw.parentNode.hidden = !chart.series.some((series) => series.raw.length);
  elements.zero.parentNode.hidden = chart.series[0].unit === null;
  suggestRuns(runner);
  byId("compare-ends").href = link({ place: "compare", runner: runner.name, base, head });
  byId("large-problem").textContent = stretch.problems.join(" ");
  refill(byId("selected"), readout(chart, stretch.selected));
  for (const button of byId("large").querySelectorAll("[data-action]")) {
    button.ariaDisabled = !outcomeOf(ACTIONS[button.dataset.action]); // a disabled button would lose the focus
  }
  for (const plot of large.plots) Object.assign(plot, { chart }).draw();
}
