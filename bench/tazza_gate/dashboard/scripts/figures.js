// Small calculations, and numbers as text.

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const sum = (values) => values.reduce((a, b) => a + b, 0);
const rootMeanSquare = (values) => Math.sqrt(sum(values.map((value) => value ** 2)) / values.length);
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const extremes = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];

const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const share = (value) => `${Number((100 * value).toPrecision(2))}%`;

// Like figures.change: a percentage, or a factor where a percentage would mislead.
function change(ratio) {
  if (ratio > 0.1 && ratio < 10) {
    const percent = (100 * Math.abs(ratio - 1)).toFixed(1);
    return `${ratio < 1 && percent > 0 ? "-" : "+"}${percent}%`;
  }
  const factor = Math.max(ratio, 1 / ratio);
  const digits = factor < 100 ? factor.toFixed(1) : factor < 1e6 ? factor.toFixed(0) : factor.toExponential(1);
  return ratio > 1 ? `${digits}x` : `1/${digits}`;
}

function prefixOf(value) {
  const step = clamp(Math.floor(Math.log10(Number(value.toPrecision(3))) / 3 + 1e-9), -3, 4);
  return { prefix: ["n", "u", "m", "", "k", "M", "G", "T"][step + 3], factor: 1000 ** step };
}

const takesPrefix = (unit) => unit === "s" || unit === "B";

// Like units.scaled: three digits and an SI prefix. The project as a whole has no unit, and is given as a change.
function amount(value, unit, digits = 3) {
  if (unit === null) return change(value);
  const { prefix, factor } = prefixOf(value);
  return `${(value / factor).toPrecision(digits)} ${prefix}${takesPrefix(unit) || !prefix ? "" : " "}${unit}`.trim();
}

// The ticks of an axis share the prefix of its top one.
function tickLabel(value, unit, top) {
  if (unit === null) return change(Math.max(value, 1e-9)).replace(".0%", "%").replace("+0%", "0");
  const { prefix, factor } = prefixOf(top);
  return value ? `${Number((value / factor).toPrecision(4))} ${prefix}${takesPrefix(unit) ? unit : ""}`.trim() : "0";
}

function age(moment) {
  const hours = (Date.now() - moment) / 3.6e6;
  const [count, unit] = hours < 48 ? [hours, "hour"] : hours < 24 * 730 ? [hours / 24, "day"] : [hours / 8766, "year"];
  return hours < 1 ? "within the hour" : new Intl.RelativeTimeFormat("en").format(-Math.floor(count), unit);
}
