// Filters the report's benchmarks by text and by verdict. Without this script the page shows no controls.
const form = document.querySelector("form");
const { words, verdict, count } = form.elements;
const folds = [...document.querySelectorAll("details:not(.flame)")];
const parts = [...document.querySelectorAll("section, .group")];
const textOf = (element, selector) =>
  [...(element?.querySelectorAll(selector) ?? [])].map((each) => each.textContent).join("\n");
const causes = new Map(parts.map((part) => [part, textOf(part, ":scope.group > .cause .why")]));
// Figures are left out, or a number in a name could not be searched for.
const rows = [...document.querySelectorAll("article")].map((element) => ({
  element,
  text: [
    textOf(element, ":scope > code, .facts > code, li code"),
    textOf(element, "p.why") || causes.get(element.closest(".group")),
  ]
    .join("\n")
    .toLowerCase(),
}));
let opened = null; // the folds that were open before the filter opened all

function apply() {
  const wanted = words.value.toLowerCase().split(/\s+/).filter(Boolean);
  const isFiltered = wanted.length > 0 || verdict.value !== "";
  let shown = 0;
  for (const { element, text } of rows) {
    const fits = (!verdict.value || element.classList.contains(verdict.value)) && wanted.every((w) => text.includes(w));
    element.hidden = !fits;
    shown += fits;
  }
  for (const part of parts) part.hidden = !part.querySelector("article:not([hidden])");
  if (isFiltered) opened ??= new Set(folds.filter((fold) => fold.open));
  if (opened) for (const fold of folds) fold.open = isFiltered || opened.has(fold);
  if (!isFiltered) opened = null;
  document.body.classList.toggle("filtered", isFiltered);
  count.value = isFiltered ? `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")} match` : "";
}

form.addEventListener("input", apply);
form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("pageshow", apply); // a browser may fill the controls in again
form.hidden = rows.length < 2;
