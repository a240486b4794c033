// Chooses a chart's axes, and maps runs and values to pixels.

const LETTER = 6.6; // pixels, in a chart's text
const LEAST_SPAN = 0.12; // of an axis, as a share of its values: a step of 5% then takes two fifths of the height
const NOISE_SPAN = 8; // an axis spans this many margins of error, so that noise fills a quarter of the height at most
const FAR = 1.2; // a spike that lies more than this factor beyond the other values would flatten them, and is left off
const SPARK_HEIGHT = 90; // pixels, under which a chart has no room for axes, labels and spikes
const TAG_HEIGHT = 170; // pixels, from which a chart has room for a row of tags
const TAG_ROW = 16; // pixels
const TICK_ROOM = 55; // pixels for each tick of a tall chart

// How far a value may lie from the truth, as a share of it. It is null if nothing tells.
function errorOf(series) {
  const widths = pointsOf(series).filter((point) => point.low && point.high).map(({ low, high }) => high / low);
  return widths.length ? Math.log(median(widths)) / 2 : series.noise && 2 * series.noise;
}

// The lowest and the highest value of the axis. Where the noise is unknown, only an axis from zero cannot magnify it.
function extentOf(lines, { zero, raw }) {
  const points = lines.flatMap((line) => line.points);
  const errors = lines.filter((line) => line.points.length).map((line) => errorOf(line.series));
  const error = Math.max(...errors);
  const usual = points.filter((point) => !point.isSpike);
  const [lowest, highest] = extremes((usual.length ? usual : points).map((point) => point.value));
  const isNear = (point) => point.value > lowest / FAR && point.value < highest * FAR;
  const values = points.filter(isNear).flatMap((point) => (raw && point.raw ? [point.value, point.raw] : point.value));
  const [least, most] = extremes([...values, lowest / Math.exp(error), highest * Math.exp(error)]);
  if ((zero || errors.every((each) => each === null)) && lines[0].series.unit !== null) return [0, most * 1.1];
  const span = Math.max(highest * LEAST_SPAN, highest * error * NOISE_SPAN, (most - least) * 1.2);
  const room = (span - (most - least)) / 2;
  return [Math.max(least - room, 0), most + room];
}

function ticksOf(low, high, most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = power * [1, 2, 5, 10, 20].find((each) => each * power * most > high - low);
  const [first, last] = [Math.ceil(low / step), Math.floor(high / step)];
  return Array.from({ length: last - first + 1 }, (_, k) => (first + k) * step);
}

// Lays a chart out for `shown`, which holds the runs `from` and `to`, `zero` and `raw`. Null if it has no value there.
function frameOf(chart, shown, width, height) {
  const { from, to } = shown;
  const isSpark = height < SPARK_HEIGHT;
  const isShown = (point) => from <= point.run && point.run <= to && !(isSpark && point.isSpike);
  const lines = chart.series.map((series) => ({ series, points: pointsOf(series).filter(isShown) }));
  if (!lines.some((line) => line.points.length)) return null;
  const [low, high] = extentOf(lines, shown);
  const values = isSpark ? [] : ticksOf(low, high, Math.max(5, height / TICK_ROOM));
  const ticks = values.map((value) => ({ value, label: tickLabel(value, chart.series[0].unit, values.at(-1)) }));
  const left = isSpark ? 2 : Math.max(6, ...ticks.map((tick) => tick.label.length)) * LETTER + 6;
  const [right, top, bottom] = isSpark ? [width - 2, 4, height - 4] : [width - 6, 22, height - 20];
  const pitch = (right - left) / (to - from + 1);
  const hasTags = height >= TAG_HEIGHT && chart.runner.runs.slice(from, to + 1).some((run) => run.tags.length);
  const floor = hasTags ? bottom - TAG_ROW : bottom;
  return {
    ...shown, lines, ticks, isSpark, hasTags, floor, left, right, top, bottom, pitch, low, high,
    x: (run) => +(left + (run - from + 0.5) * pitch).toFixed(1),
    y: (value) => +clamp(floor - ((value - low) / (high - low)) * (floor - top), top, floor).toFixed(1),
    runAt: (x) => clamp(from + (x - left) / pitch - 0.5, from, to),
  };
}
