// Draws a chart as SVG, in a frame from frame.js.

const DATE_ROOM = 150; // pixels for each label under a chart

const path = (kind, d, attributes) => d && svg("path", { class: kind, d, ...attributes });
const text = (kind, x, y, words) => svg("text", { class: kind, x, y }, words);

function drawChart(chart, frame) {
  const { runs } = chart.runner;
  return [
    frame.ticks.map(({ value, label }) => [
      path(value ? "rule" : "zero", `M${frame.left} ${frame.y(value)}H${frame.right}`),
      text("tick", frame.left - 5, frame.y(value) + 4, label),
    ]),
    !frame.isSpark && [drawDates(runs, frame), frame.hasTags && drawTags(runs, frame), drawPackages(runs, frame)],
    drawMarks(chart.marks, frame),
    frame.lines.map((line, k) => {
      const style = chart.variants?.[k].style ?? (line.series.current ? "" : "former");
      return svg("g", { class: `series ${style}` }, drawLine(line, frame));
    }),
  ];
}

// Returns a function that finds a label its place in one row: its middle, or null if an earlier label is in the way.
function labelRow({ left, right }) {
  const taken = [];
  return (label, middle) => {
    const width = label.length * LETTER + 10;
    const start = clamp(middle - width / 2, left - 5, right + 5 - width);
    if (taken.some(([a, b]) => start < b && a < start + width)) return null;
    taken.push([start, start + width]);
    return start + width / 2;
  };
}

// Labels evenly spaced runs with their dates, or with their commits if the dates do not tell them apart.
function drawDates(runs, frame) {
  const { from, to, left, right, bottom, x } = frame;
  const isDated = runs[from].date && runs[to].date && dayOf(runs[from]) !== dayOf(runs[to]);
  const gaps = Math.max(Math.floor((right - left) / DATE_ROOM), 1);
  const between = Array.from({ length: gaps - 1 }, (_, k) => from + Math.round(((k + 1) * (to - from)) / gaps));
  const [place, said] = [labelRow(frame), new Set([""])];
  return [from, to, ...between].map((run) => {
    const label = isDated ? dayOf(runs[run]) : runs[run].key.slice(0, 14);
    const middle = !said.has(label) && place(label, x(run));
    said.add(label);
    return middle && [path("zero", `M${x(run)} ${bottom}v4`), text("date", middle, bottom + 15, label)];
  });
}

const runsWhere = (runs, { from, to }, test) => [...runs.keys()].slice(from, to + 1).filter((run) => test(runs[run]));

// Newer tags get their labels first. One without room for a label gets only a short line.
function drawTags(runs, frame) {
  const tagged = runsWhere(runs, frame, (run) => run.tags.length).reverse();
  const place = labelRow(frame);
  return tagged.map((run) => {
    const label = runs[run].tags[0].slice(0, 20);
    const middle = place(label, frame.x(run));
    return [
      path("tagged", `M${frame.x(run)} ${middle ? frame.top : frame.floor - 8}V${frame.floor}`),
      middle && text("tag", middle, frame.bottom - 3, label),
    ];
  });
}

function drawPackages(runs, frame) {
  const diamond = (run) => `M${frame.x(run - 0.5)} ${frame.bottom - 4}l4 4l-4 4l-4 -4z`;
  return path("packages", runsWhere(runs, frame, (run) => run.packages).map(diamond).join(""));
}

// A step lies between two runs. Labels go to open and large changes first. An open one is labelled even from outside.
function drawMarks(marks, frame) {
  const { from, to, top, bottom, isSpark } = frame;
  const x = (run) => frame.x(clamp(run, from - 0.5, to + 0.5));
  const rank = (mark) => (mark.tone === "regression") * 1000 + mark.weight;
  const isInside = (mark) => mark.first <= to && mark.last >= (mark.kind === "restart" ? from + 1 : from);
  const shown = marks.filter((mark) => isInside(mark) || mark.tone === "regression").sort((a, b) => rank(b) - rank(a));
  const placeOf = (mark) => `${mark.first} ${mark.last}`;
  const [place, together] = [labelRow(frame), Map.groupBy(shown, placeOf)]; // marks in one place share a label
  const draw = (mark) => {
    const [start, end, isGradual] = [x(mark.first - 0.5), x(mark.last), mark.last > mark.first];
    const words = together.get(placeOf(mark)).map((each) => each.label).join(", ");
    const label = mark.last < from ? `\u25c4 ${words}` : mark.first > to ? `${words} \u25ba` : words;
    const middle = !isSpark && place(label, isGradual ? (start + end) / 2 : start);
    return svg(
      "g",
      { class: mark.tone },
      isGradual && path("slope", `M${start} ${top - 4}H${end}V${bottom}H${start}z`),
      from <= mark.first && mark.first <= to && path("mark", `M${start} ${top - 4}V${bottom}`),
      middle && text("label", middle, top - 8, label),
    );
  };
  return shown.map(draw).reverse();
}

// A steady series is a line through its values, in a band of their intervals. Any other is dots about its trend.
function drawLine({ series, points }, frame) {
  const { x, y, top, floor, low, high, pitch } = frame;
  const at = (some, key) => some.map((point) => `${x(point.run)} ${y(point[key])}`);
  const dots = (some, key) => at(some, key).map((place) => `M${place}h0`).join("");
  const line = series.paired ? points : trendOf(series, frame.from, frame.to);
  const reach = Math.exp(2 * series.noise);
  const band = series.paired
    ? points.filter((point) => point.low && point.high)
    : line.map(({ run, value }) => ({ run, low: value / reach, high: value * reach }));
  const isOff = ({ value }) => value < low || value > high;
  const isRing = (point) => point.isSpike && !series.paired && !isOff(point);
  const smallest = floor - top > TAG_HEIGHT ? 3 : 1.5; // pixels across a dot
  const size = clamp(pitch * 0.8, smallest, frame.isSpark ? 3 : line.length ? 4.5 : 6);
  const [dotted, isDense] = [{ "stroke-width": size }, series.paired && pitch < size && points.length > 1];
  const ring = ({ run, value }) => svg("circle", { class: "spike", cx: x(run), cy: y(value), r: 1 + size / 2.5 });
  const whisker = (point) => `M${x(point.run)} ${y(point.low)}V${y(point.high)}`;
  const triangle = ({ run, value }) => `M${x(run)} ${value > high ? `${top - 3}l4 7` : `${floor + 3}l4 -7`}h-8z`;
  const plain = points.filter((point) => !isOff(point) && !isRing(point));
  const raw = points.filter((point) => point.raw && point.raw >= low && point.raw <= high);
  return [
    frame.raw && path("raw", dots(raw, "raw"), dotted),
    band.length && path("band", `M${[...at(band, "high"), ...at(band, "low").reverse()].join("L")}z`),
    series.paired && pitch > 2 * size && path("whiskers", band.map(whisker).join("")),
    !isDense && path(line.length && !series.paired ? "dots" : "dots solid", dots(plain, "value"), dotted),
    line.length && path(isDense ? "trend thin" : "trend", `M${at(line, "value").join("L")}`),
    points.filter(isRing).map(ring),
    path("beyond", points.filter(isOff).map(triangle).join("")),
  ];
}
