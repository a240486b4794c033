// What the large chart shows, and how each action changes it. A stretch is the runs `from`, `to` and `selected`.

const FEWEST_RUNS = 4; // to which a key or a button zooms in

// Reads the stretch from the view. A name that means no run is left out, and listed in `problems`.
function stretchOf(chart) {
  const { runner } = chart;
  const found = ["from", "to", "run"].map((key) => (view[key] ? findRun(runner, view[key]) : {}));
  const numbered = Number(view.place.split("@")[1]); // the links of version 0.1 give a run by its number
  const asked = found[2].index ?? (runner.runs[numbered] ? numbered : undefined);
  const last = found[1].index ?? runner.runs.length - 1;
  const start = Math.min(asked ?? last, last) < chart.start ? 0 : chart.start;
  const [from, to] = extremes([found[0].index ?? start, last]);
  const selected = asked ?? runsOf(chart).findLast((run) => from <= run && run <= to) ?? to;
  return { ...selecting({ from, to }, selected), problems: found.map((each) => each.problem).filter(Boolean) };
}

// The view's keys for a stretch. An end of the history is left out, so that the link goes on to show new runs.
function keysOf({ id, runner, start }, { from, to, selected }) {
  return {
    place: id,
    from: from !== start ? nameOf(runner, from) : undefined,
    to: to < runner.runs.length - 1 ? nameOf(runner, to) : undefined,
    run: runner.runs[selected].key,
  };
}

// Selects a run, and moves the stretch as far as it must to hold it.
function selecting({ from, to }, selected) {
  const shift = Math.min(selected - from, 0) + Math.max(selected - to, 0);
  return { from: from + shift, to: to + shift, selected };
}

// Makes the stretch `factor` times as long, with the selected run as near its middle as the history allows.
function zoomed(chart, { from, to, selected }, factor) {
  const [length, all] = [to - from + 1, chart.runner.runs.length];
  const count = Math.min(Math.max(Math.round(length * factor), Math.min(FEWEST_RUNS, length)), all);
  const first = clamp(selected - (count >> 1), 0, all - count);
  return { from: first, to: first + count - 1, selected };
}

// Selects the nearest of the runs in one direction. Undefined if there is none.
function stepping(stretch, runs, direction) {
  const { selected } = stretch;
  const next = direction > 0 ? runs.find((run) => run > selected) : runs.findLast((run) => run < selected);
  return next === undefined ? undefined : selecting(stretch, next);
}

// Selects the nearest change in one direction, and shows what lies on both sides of it.
function jumping(chart, stretch, direction) {
  const next = stepping(stretch, chart.marks.map((mark) => mark.first).sort((a, b) => a - b), direction);
  return next && (stretch.from < next.selected && next.selected < stretch.to ? next : zoomed(chart, next, 1));
}

// Each action has its keys, and a function that gives the next stretch. A zoom is a step for Back.
const ACTIONS = {
  "previous-run": { keys: ["ArrowLeft"], next: (chart, now) => stepping(now, runsOf(chart), -1) },
  "next-run": { keys: ["ArrowRight"], next: (chart, now) => stepping(now, runsOf(chart), 1) },
  "first-run": { keys: ["Home"], next: (chart, now) => selecting(now, runsOf(chart)[0]) },
  "last-run": { keys: ["End"], next: (chart, now) => selecting(now, runsOf(chart).at(-1)) },
  "previous-change": { keys: ["p"], next: (chart, now) => jumping(chart, now, -1) },
  "next-change": { keys: ["n"], next: (chart, now) => jumping(chart, now, 1) },
  "zoom-in": { keys: ["+", "="], isZoom: true, next: (chart, now) => zoomed(chart, now, 0.5) },
  "zoom-out": { keys: ["-"], isZoom: true, next: (chart, now) => zoomed(chart, now, 2) },
  "zoom-all": { keys: ["0"], isZoom: true, next: (chart, now) => zoomed(chart, now, Infinity) },
};
