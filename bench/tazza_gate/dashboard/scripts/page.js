// Shows the view that the address names, and serves what all views share: the search, the switches and the keys.

const STALE = 48 * 3.6e6; // milliseconds after which a nightly page has missed a night
const TITLE = document.title;

let shownPart = null; // "front", "large" or "compare"
let cameFrom = null; // the view from which the large chart was opened, with its scroll and focus

const isTyping = ({ target }) => target.matches("input:not([type=checkbox]), select");

function show(next, scrolls) {
  const chart = chartsById.get(next.place.split("@")[0]);
  const part = chart ? "large" : next.place === "compare" ? "compare" : "front";
  const wasLarge = shownPart === "large" ? large.chart : null;
  if (chart && shownPart && !wasLarge) cameFrom = { view, scrollY, focus: document.activeElement };
  [view, shownPart] = [next, part];
  hideTip();
  for (const id of ["front", "large", "compare"]) byId(id).hidden = id !== part;
  byId("gone").hidden = Boolean(chart) || !next.place.startsWith("chart-");
  document.title = chart ? `${chart.name} \u00b7 ${TITLE}` : part === "compare" ? `Compare \u00b7 ${TITLE}` : TITLE;
  showShared();
  if (chart) showLarge(chart);
  else if (part === "compare") showCompare();
  else showFront();

  if (chart && chart !== wasLarge) byId("large-plot").focus({ preventScroll: true });
  if (wasLarge && !chart && cameFrom && link(cameFrom.view) === link(view)) {
    cameFrom.focus.focus({ preventScroll: true });
    scrollTo(0, cameFrom.scrollY);
  } else if (scrolls) {
    scrollTo(0, 0);
    if (part === "front" && view.place) byId(view.place)?.scrollIntoView();
  }
}

function showShared() {
  const { runner, measure, last, zero, raw } = view;
  const search = byId("search").elements.q;
  if (search.value !== (view.q ?? "")) search.value = view.q ?? "";
  for (const box of document.querySelectorAll("[type=checkbox]")) box.checked = Boolean(view[box.name]);
  for (const each of document.querySelectorAll("[data-place]")) {
    each.href = link({ place: each.dataset.place, runner, measure, last, zero, raw });
  }
  byId("close").href = link(cameFrom?.view ?? { place: "" });
}

// A search is one step for Back, however many keys it takes. In a comparison, it narrows the rows.
function searchFor(q) {
  if (shownPart === "large") go({ place: "", zero: view.zero, raw: view.raw, open: [], q });
  else if (view.q) amend({ q });
  else go({ ...view, place: shownPart === "compare" ? "compare" : "", q });
  scrollTo(0, 0);
}

function startSearch() {
  const field = byId("search").elements.q;
  field.addEventListener("input", () => searchFor(field.value));
  field.addEventListener("keydown", (event) => {
    if (!["Enter", "ArrowDown"].includes(event.key) || !view.q) return;
    event.preventDefault(); // or the same Enter would follow the link
    document.querySelector(shownPart === "compare" ? "#differences a" : "#charts figure a")?.focus();
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || isTyping(event) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    field.focus();
    field.select();
  });
}

function start() {
  for (const part of document.querySelectorAll(".scripted")) part.hidden = false;
  startFront();
  startLarge();
  startCompare();
  startSearch();
  for (const box of document.querySelectorAll("[type=checkbox]")) {
    box.addEventListener("change", () => go({ ...view, [box.name]: box.checked ? "1" : "" }));
  }
  addEventListener("submit", (event) => event.preventDefault());
  addEventListener("click", followLink);
  addEventListener("blur", writeAddress); // before someone copies the address
  addEventListener("popstate", followAddress);
  addEventListener("scroll", hideTip);
  addEventListener("resize", () => Plot.redraw());
  addEventListener("beforeprint", () => Plot.redraw(".plot"));
  followAddress();
}

for (const time of document.querySelectorAll("time")) {
  const moment = Date.parse(time.dateTime);
  if (moment <= Date.now()) time.append(`, ${age(moment)}`);
  time.classList.toggle("late", time.id === "made" && Date.now() - moment > STALE);
}
if (data.runners.length) start();
