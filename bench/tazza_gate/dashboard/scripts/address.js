// Keeps the whole view in the address: `#PLACE?KEY=VALUE&...`. docs/reference/dashboard.md lists the places and keys.

const KEYS = ["q", "runner", "measure", "last", "base", "head", "from", "to", "run", "zero", "raw"];
const WRITE_DELAY = 350; // milliseconds; Safari allows 100 writes in 30 s, which a held key would exceed

let view = readAddress(location.hash);
let unwritten = null; // the timer of a view that is shown, but not yet in the address

function readAddress(hash) {
  const [, place, query] = hash.match(/^#?([^?]*)\??(.*)/);
  const values = new URLSearchParams(query);
  const given = KEYS.filter((key) => values.get(key)).map((key) => [key, values.get(key)]);
  return { place, ...Object.fromEntries(given), open: values.getAll("open") };
}

function link({ place, open = [], ...values }) {
  const given = KEYS.filter((key) => values[key]).map((key) => [key, values[key]]);
  const query = String(new URLSearchParams([...given, ...open.map((name) => ["open", name])]));
  return `#${place}${query && "?"}${query}`;
}

// The view of a chart at full size, with the present choice of axis and raw values.
const largeView = (chart, values) => ({ place: chart.id, zero: view.zero, raw: view.raw, open: [], ...values });

// The present view's list of open folds, with one of them opened or closed.
const withFold = (name, isOpened) => [...view.open.filter((each) => each !== name), ...(isOpened ? [name] : [])];

function forgetUnwritten() {
  clearTimeout(unwritten);
  unwritten = null;
}

function writeAddress() {
  if (unwritten === null) return;
  forgetUnwritten();
  history.replaceState("seen", "", link(view));
}

// Shows another view, from which Back returns to this one. With `scrolls`, it is scrolled to its place.
function go(next, { scrolls = false } = {}) {
  writeAddress();
  if (link(next) !== link(view)) history.pushState("seen", "", link(next));
  show(next, scrolls);
}

// Changes the view without a step for Back, as a keystroke does.
function amend(values) {
  unwritten ??= setTimeout(writeAddress, WRITE_DELAY);
  show({ ...view, ...values }, false);
}

// Shows the view that the browser has come to. An entry that was seen before gets its scroll back from the browser.
function followAddress() {
  forgetUnwritten();
  const isNew = history.state === null;
  history.replaceState("seen", "");
  show(readAddress(location.hash), isNew);
}

// Follows a link within the page. The browser would scroll to the top after the view had chosen its scroll.
function followLink(event) {
  writeAddress();
  const hash = event.target.closest("a[href^='#']")?.getAttribute("href");
  if (!hash || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(readAddress(hash), { scrolls: true });
}
