// A chart on the page. It is drawn only while it is near the screen, and follows the pointer.

const DRAG = 8; // pixels that a pointer must move sideways to choose a stretch, and not a run

class Plot {
  static byNode = new WeakMap();
  static nearby = new IntersectionObserver(
    (entries) => entries.forEach(({ target, isIntersecting }) => Plot.byNode.get(target).setNear(isIntersecting)),
    { rootMargin: "300px" },
  );

  // `shown()` gives what frameOf takes, and any runs to shade or select. `pick(run)` follows a click or a tap, and
  // `zoom(from, to)`, if there is one, a drag.
  constructor(node, chart, { shown, pick, zoom }) {
    Object.assign(this, { node, chart, shown, pick, zoom });
    node.addEventListener("pointerdown", (event) => this.press(event));
    node.addEventListener("pointermove", (event) => this.move(event));
    node.addEventListener("pointerleave", hideTip);
    node.addEventListener("pointercancel", () => this.release());
    node.addEventListener("pointerup", (event) => this.release(event));
    node.addEventListener("click", (event) => this.click(event));
    Plot.byNode.set(node, this);
    Plot.nearby.observe(node);
  }

  static redraw(which = ".plot:not(:empty)") {
    for (const node of document.querySelectorAll(which)) Plot.byNode.get(node)?.draw();
  }

  // Lets go of the plots in a part of the page that is about to be replaced.
  static forget(part) {
    for (const node of part.querySelectorAll(".plot")) Plot.nearby.unobserve(node);
  }

  setNear(isNear) {
    if (!isNear) this.node.replaceChildren();
    else if (!this.node.hasChildNodes()) this.draw();
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.node;
    if (!width) return this.node.replaceChildren();
    const frame = (this.frame = frameOf(this.chart, this.shown(), width, height));
    const parts = frame
      ? [frame.shaded && this.shade("shaded", ...frame.shaded), drawChart(this.chart, frame)]
      : text("date", "50%", "50%", "No result in these runs");
    if (frame?.selected !== undefined) parts.push(this.highlight("selected", frame.selected));
    refill(this.node, svg("svg", { "aria-hidden": true, viewBox: `0 0 ${width} ${height}` }, parts));
  }

  // A line at a run, and a ring about each of its values.
  highlight(kind, run) {
    const { x, y, top, bottom } = this.frame;
    const points = this.chart.series.map((series) => pointAt(series, run)).filter(Boolean);
    const rings = points.map(({ value }) => svg("circle", { cx: x(run), cy: y(value), r: 5 }));
    return svg("g", { class: kind }, path("", `M${x(run)} ${top}V${bottom}`), rings);
  }

  shade(kind, from, to) {
    const { x, top, bottom } = this.frame;
    return path(kind, `M${x(from - 0.5)} ${top - 3}H${x(to + 0.5)}V${bottom + 3}H${x(from - 0.5)}z`);
  }

  // The place among the runs that lies under a point of the window. It may be between two.
  placeAt(clientX) {
    return this.frame.runAt(clientX - this.node.getBoundingClientRect().left);
  }

  nearestRun(clientX) {
    const [place, { from, to }] = [this.placeAt(clientX), this.frame];
    const runs = runsOf(this.chart).filter((run) => from <= run && run <= to);
    return runs.reduce((a, b) => (Math.abs(b - place) < Math.abs(a - place) ? b : a));
  }

  // The first and the last run that the pointer has been dragged over, or null if it is not being dragged.
  dragged({ clientX }) {
    if (this.start === undefined || Math.abs(clientX - this.start) < DRAG) return null;
    return extremes([this.start, clientX].map((x) => Math.round(this.placeAt(x))));
  }

  press(event) {
    this.wasDragged = false;
    if (!this.zoom || !this.frame || event.button) return;
    this.start = event.clientX;
    this.node.setPointerCapture(event.pointerId);
  }

  move(event) {
    hideTip();
    if (!this.frame || !this.node.firstChild) return;
    const stretch = this.dragged(event);
    if (stretch) return this.node.firstChild.append(this.shade("cursor shaded", ...stretch));
    if (event.pointerType === "touch") return;
    const [run, box] = [this.nearestRun(event.clientX), this.node.getBoundingClientRect()];
    this.node.firstChild.append(this.highlight("cursor", run));
    showTip(readout(this.chart, run), box.left + this.frame.x(run), box.top, box.bottom);
  }

  release(event) {
    const stretch = event && this.dragged(event);
    [this.start, this.wasDragged] = [undefined, Boolean(stretch)];
    hideTip();
    if (stretch) this.zoom(...stretch);
  }

  click(event) {
    if (!this.wasDragged) this.pick(this.frame ? this.nearestRun(event.clientX) : undefined);
  }
}
