// Says what a chart holds at one run, in a tip by the pointer or under the large chart.

function describePoint(series, point, name) {
  const spelt = (value) => amount(value, series.unit, series.paired ? 4 : 3); // an interval may be under 1% wide
  const remarks = [
    point.measured !== point.run && "carried over, as nothing that runs has changed",
    point.low && point.high > point.low && `95% interval ${spelt(point.low)} to ${spelt(point.high)}`,
    point.raw && `raw ${amount(point.raw, series.unit)}`,
    point.isSpike && (series.paired ? "a spike" : "a spike, set aside"),
  ];
  const remark = html("span", { class: "faint" }, remarks.filter(Boolean).join("; "));
  return html("div", {}, name && `${name} `, html("strong", {}, spelt(point.value)), " ", remark);
}

function readout(chart, index) {
  const run = chart.runner.runs[index];
  const values = chart.series.map((series, k) => {
    const point = pointAt(series, index);
    return point && describePoint(series, point, chart.variants?.[k].name);
  });
  const marks = chart.marks.filter((mark) => mark.first <= index && index <= mark.last);
  return [
    values.some(Boolean) ? values : html("div", { class: "faint" }, "No result in this run"),
    html("div", {}, describeRun(run)),
    marks.map((mark) => html("div", { class: mark.tone }, html("b", {}, mark.label), ` ${mark.note}`)),
    run.packages && html("div", { class: "environment" }, html("b", {}, "Packages"), ` ${run.packages}`),
  ];
}

// Shows a tip above a place in the window, or below it where there is no room.
function showTip(children, x, top, bottom) {
  const tip = refill(byId("tip"), children);
  tip.style.left = tip.style.top = 0; // so that its last place does not narrow it
  const { offsetWidth: width, offsetHeight: height } = tip;
  tip.style.left = `${clamp(x - width / 2, 8, document.documentElement.clientWidth - width - 8)}px`;
  tip.style.top = `${top > height + 8 ? top - height : bottom}px`;
}

function hideTip() {
  byId("tip").replaceChildren();
  document.querySelector(".cursor")?.remove();
}
