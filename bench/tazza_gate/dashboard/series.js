// Reads the series that charts.py packs, and spells their values.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

// A map from each run to its value, unpacked on first use.
function valuesOf(series) {
  if (!series.values) {
    series.values = new Map();
    let level = 0;
    for (const [first, count] of series.stretches) {
      for (let run = first; run < first + count; run++) {
        level += series.steps[series.values.size];
        series.values.set(run, Math.exp(level / data.grain));
      }
    }
  }
  return series.values;
}

const firstRun = (series) => series.stretches[0][0];
const lastRun = (series) => series.stretches.at(-1)[0] + series.stretches.at(-1)[1] - 1;

// The trend's corners between two runs. A ramp is straight in logarithms, so it gets a corner at each run.
function trendOf(series, from, to) {
  return series.trend.slice(1).flatMap(([end, after], k) => {
    const [start, before] = series.trend[k];
    const [first, last] = [Math.max(start, from), Math.min(end, to)];
    if (first > last) return [];
    const runs = before === after ? [first, last] : Array.from({ length: last - first + 1 }, (_, n) => first + n);
    return runs.map((run) => [run, before * (after / before) ** ((run - start) / (end - start || 1))]);
  });
}

// Like units.scaled: three digits and an SI prefix. An axis passes the value whose prefix all its ticks share.
function amount(value, unit, axisTop) {
  const known = unit === "s" || unit === "B";
  const size = Number((axisTop ?? value).toPrecision(3));
  const step = Math.max(-3, Math.min(4, Math.floor(Math.log10(size) / 3 + 1e-9)));
  const prefix = ["n", "u", "m", "", "k", "M", "G", "T"][step + 3];
  const number = value / 1000 ** step;
  if (axisTop) return value ? `${Number(number.toPrecision(4))} ${prefix}${known ? unit : ""}`.trim() : "0";
  return `${number.toPrecision(3)} ${prefix}${known || !prefix ? "" : " "}${unit}`.trim();
}

function age(moment) {
  const hours = (Date.now() - moment) / 3.6e6;
  const [count, unit] = hours < 48 ? [hours, "hour"] : hours < 24 * 730 ? [hours / 24, "day"] : [hours / 8766, "year"];
  return hours < 1 ? "within the hour" : new Intl.RelativeTimeFormat("en").format(-Math.floor(count), unit);
}
