// One chart: it draws itself when it comes into view, and tells its values to the pointer and the arrow keys.

const MARGIN = { top: 22, right: 6, bottom: 20 };
const LETTER = 6.4; // pixels, in a chart's text
const LEAST_SPAN = 0.2; // of an axis that leaves out zero, as a share of its top: less would magnify the noise
const tip = document.getElementById("tip");

// Children that are strings become text, never markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function axisFor(least, most, fromZero) {
  const room = Math.max(most * LEAST_SPAN - (most - least), (most - least) / 5) / 2;
  const [low, high] = fromZero ? [0, most * 1.1] : [Math.max(least - room, 0), most + room];
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10, 20].find((each) => each * power * 5 > high - low);
  const [first, last] = [Math.ceil(low / step), Math.floor(high / step)];
  return { low, high, ticks: Array.from({ length: last - first + 1 }, (_, k) => (first + k) * step) };
}

class Chart {
  static byNode = new WeakMap();
  static nearby = new IntersectionObserver(
    (entries) => entries.forEach((entry) => Chart.byNode.get(entry.target).show(entry.isIntersecting)),
    { rootMargin: "300px" },
  );

  // Each of `lines` is a series, its class, and in a comparison its name. `view()` gives the first run and the axis.
  constructor(runner, name, lines, marks, view) {
    Object.assign(this, { runner, lines, marks, view });
    const label = `Chart of ${name}. The left and right arrows read its values.`;
    this.node = html("div", { class: "plot", tabindex: 0, role: "application", "aria-label": label });
    const follow = (event) => this.point(event.clientX - this.node.getBoundingClientRect().left);
    this.node.addEventListener("pointerdown", follow);
    this.node.addEventListener("pointermove", follow);
    this.node.addEventListener("pointerleave", (event) => event.pointerType === "touch" || this.select(null));
    this.node.addEventListener("pointercancel", () => this.select(null));
    this.node.addEventListener("blur", () => this.select(null));
    this.node.addEventListener("keydown", (event) => this.press(event));
    Chart.byNode.set(this.node, this);
    Chart.nearby.observe(this.node);
  }

  static redraw(which = ".plot:not(:empty)") {
    for (const node of document.querySelectorAll(which)) Chart.byNode.get(node).show(true, true);
  }

  show(visible, afresh = false) {
    if (visible === this.node.hasChildNodes() && !afresh) return;
    this.select(null);
    this.node.replaceChildren(...(visible ? [this.draw()] : []));
  }

  draw() {
    const { from, fromZero } = this.view();
    const to = this.runner.runs.length - 1;
    const points = this.lines.map(({ series }) => [...valuesOf(series)].filter(([run]) => run >= from));
    this.runs = [...new Set(points.flat().map(([run]) => run))].sort((a, b) => a - b);
    const { clientWidth: width, clientHeight: height } = this.node;
    if (!this.runs.length) {
      return svg("svg", {}, svg("text", { x: "50%", y: "50%", "text-anchor": "middle" }, "No result in these runs"));
    }
    const { low, high, ticks } = axisFor(...this.extent(points, from, to), fromZero);
    const labels = ticks.map((tick) => amount(tick, this.lines[0].series.unit, ticks.at(-1)));
    const left = Math.max(6, ...labels.map((label) => label.length)) * LETTER + 6;
    const box = { left, right: width - MARGIN.right, top: MARGIN.top, bottom: height - MARGIN.bottom, from, to };
    const x = (run) => +(left + ((run - from + 0.5) / (to - from + 1)) * (box.right - left)).toFixed(1);
    const y = (value) => +(box.bottom - ((value - low) / (high - low)) * (box.bottom - box.top)).toFixed(1);
    Object.assign(this, { box, x, y });
    const axis = ticks.flatMap((tick, k) => [
      svg("path", { class: tick ? "rule" : "zero", d: `M${left} ${y(tick)}H${box.right}` }),
      svg("text", { class: "tick", x: left - 5, y: y(tick), dy: 4, "text-anchor": "end" }, labels[k]),
    ]);
    const lines = this.lines.map((line, k) => this.line(line, points[k]));
    const frame = { "aria-hidden": true, viewBox: `0 0 ${width} ${height}` };
    return svg("svg", frame, axis, this.dates(), this.changes(), lines);
  }

  // The axis holds all but far spikes, which would flatten the rest.
  extent(points, from, to) {
    const [usual, spikes] = [[], []];
    this.lines.forEach(({ series }, k) => {
      const odd = new Set(series.spikes);
      for (const [run, value] of points[k]) (odd.has(run) ? spikes : usual).push(value);
      const reach = Math.exp(2 * series.noise);
      for (const [, value] of trendOf(series, from, to)) usual.push(value * reach, value / reach);
    });
    const range = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
    const [least, most] = range(usual.length ? usual : spikes);
    return range([least, most, ...spikes.filter((value) => value > least / 1.5 && value < most * 1.5)]);
  }

  dates() {
    const { left, right, bottom, from, to } = this.box;
    const [first, last] = [this.runner.runs[from], this.runner.runs[to]];
    const dated = first[1] && last[1] && first[1].slice(0, 10) !== last[1].slice(0, 10);
    return [...new Set([from, to])].map((run) => {
      const [commit, date] = this.runner.runs[run];
      const label = dated ? date.slice(0, 10) : commit.slice(0, 14);
      const half = (label.length * LETTER) / 2;
      const x = Math.max(left + half, Math.min(this.x(run), right - half));
      return svg("text", { x, y: bottom + 15, "text-anchor": "middle" }, label);
    });
  }

  // A step lies between two runs. Labels go to open and large changes first, and never over each other.
  changes() {
    const { left, right, top, bottom, from } = this.box;
    const rank = (mark) => (mark.tone === "regression") * 1000 + mark.weight;
    const taken = [];
    const draw = (mark) => {
      const gradual = mark.last > mark.first;
      const [start, end] = [this.x(Math.max(mark.first, from) - 0.5), this.x(Math.max(mark.last, from - 0.5))];
      const label = mark.last < from ? `\u25c4 ${mark.label}` : mark.label;
      const width = label.length * LETTER + 12;
      const middle = gradual ? (start + end) / 2 : start;
      const at = Math.max(left, Math.min(middle - width / 2, right + 4 - width));
      const fits = taken.every(([a, b]) => at >= b || at + width <= a);
      if (fits) taken.push([at, at + width]);
      return svg(
        "g",
        { class: mark.tone },
        gradual && svg("path", { class: "slope", d: `M${start} ${top - 4}H${end}V${bottom}H${start}z` }),
        mark.first >= from && svg("path", { class: "mark", d: `M${start} ${top - 4}V${bottom}` }),
        fits && svg("text", { class: "label", x: at + width / 2, y: top - 8, "text-anchor": "middle" }, label),
      );
    };
    const shown = this.marks.filter((mark) => mark.last >= from || mark.tone === "regression");
    return shown.sort((a, b) => rank(b) - rank(a)).map(draw);
  }

  line({ series, style }, points) {
    const { x, y, box } = this;
    const [trend, reach, odd] = [trendOf(series, box.from, box.to), Math.exp(2 * series.noise), new Set(series.spikes)];
    const along = (factor) => trend.map(([run, value]) => `${x(run)} ${y(value * factor)}`);
    const band = [...along(reach), ...along(1 / reach).reverse()];
    const dots = points.filter(([run]) => !odd.has(run)).map(([run, value]) => `M${x(run)} ${y(value)}h0`);
    const size = Math.max(1.5, Math.min(trend.length ? 4.5 : 6, (box.right - box.left) / (box.to - box.from + 1)));
    const spike = ([run, value]) => {
      if (y(value) < box.top) return svg("path", { class: "beyond", d: `M${x(run)} ${box.top - 3}l4 7h-8z` });
      if (y(value) > box.bottom) return svg("path", { class: "beyond", d: `M${x(run)} ${box.bottom + 3}l4 -7h-8z` });
      return svg("circle", { class: "spike", cx: x(run), cy: y(value), r: Math.min(size + 0.5, 3) });
    };
    return svg(
      "g",
      { class: `series ${style}` },
      trend.length && svg("path", { class: "band", d: `M${band.join("L")}z` }),
      svg("path", { class: trend.length ? "dots" : "dots alone", d: dots.join(""), "stroke-width": size }),
      trend.length && svg("path", { class: "trend", d: `M${along(1).join("L")}` }),
      points.filter(([run]) => odd.has(run)).map(spike),
    );
  }

  point(x) {
    const distance = (run) => Math.abs(this.x(run) - x);
    this.show(true);
    if (this.runs.length) this.select(this.runs.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
  }

  press(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (event.key === "Escape") this.select(null);
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.show(true);
    const now = Chart.active === this ? this.runs.indexOf(this.selected) : this.runs.length;
    this.select(this.runs[Math.max(0, Math.min(now + move, this.runs.length - 1))] ?? null);
  }

  select(run) {
    if (Chart.active === this ? run === this.selected : run === null) return;
    document.querySelector(".cursor")?.remove();
    [Chart.active, this.selected] = [run === null ? null : this, run];
    tip.replaceChildren(...(run === null ? [] : this.readout(run)));
    tip.style.left = tip.style.top = 0;
    if (run === null) return;
    const { top, bottom } = this.box;
    this.node.firstChild.append(svg("path", { class: "cursor", d: `M${this.x(run)} ${top}V${bottom}` }));
    const plot = this.node.getBoundingClientRect();
    const most = document.documentElement.clientWidth - tip.offsetWidth - 8;
    const above = plot.top > tip.offsetHeight + 8; // where a finger does not hide it
    tip.style.left = `${Math.max(8, Math.min(plot.left + this.x(run) - tip.offsetWidth / 2, most))}px`;
    tip.style.top = `${scrollY + (above ? plot.top - tip.offsetHeight : plot.bottom)}px`;
  }

  readout(run) {
    const [commit, date, subject] = this.runner.runs[run];
    const value = ({ series, name }) =>
      html(
        "div",
        {},
        name && `${name} `,
        html("strong", {}, amount(valuesOf(series).get(run), series.unit)),
        series.spikes.includes(run) && " a spike, set aside",
      );
    const change = (mark) => html("div", { class: mark.tone }, html("b", {}, mark.label), ` ${mark.detail}`);
    return [
      ...this.lines.filter(({ series }) => valuesOf(series).has(run)).map(value),
      ...this.marks.filter((mark) => mark.first <= run && run <= mark.last).map(change),
      html("div", { class: "faint" }, html("code", {}, commit), ` ${date?.slice(0, 10) ?? ""}`),
      html("div", {}, subject),
    ];
  }
}
