// Names runs for people and for the address, and finds the run that a name means.

const SHORTEST_HASH = 4; // as in git

const dayOf = (run) => run.date?.slice(0, 10) ?? "";

// A run's tag, if that leads back to it, and otherwise its key.
function nameOf(runner, index) {
  const { tags, key } = runner.runs[index];
  return tags.find((tag) => findRun(runner, tag).index === index) ?? key;
}

// Finds the run that a tag, a commit or a date names. Returns its `index`, or the `problem`.
function findRun(runner, words) {
  const [{ runs }, name] = [runner, words.trim()];
  const exact = [(run) => run.key === name, (run) => run.tags.includes(name)].map((test) => runs.findIndex(test));
  if (exact.some((index) => index >= 0)) return { index: exact.find((index) => index >= 0) };
  if (/^\d{4}-\d\d-\d\d$/.test(name)) {
    const index = runs.findLastIndex((run) => run.date && dayOf(run) <= name);
    return index >= 0 ? { index } : { problem: `No run${onRunner(runner)} is dated ${name} or earlier.` };
  }
  const hash = name.toLowerCase();
  const isMeant = ({ commit }) => commit.startsWith(hash) || (/^[0-9a-f]{7,}$/.test(commit) && hash.startsWith(commit));
  const found = /^[0-9a-f]+$/.test(hash) && hash.length >= SHORTEST_HASH ? runs.filter(isMeant) : [];
  const commits = new Set(found.map((run) => run.commit));
  if (commits.size === 1) return { index: runs.indexOf(found[0]) };
  if (commits.size) return { problem: `${commits.size} commits begin with ${name}. Give more of the hash.` };
  return { problem: `No run${onRunner(runner)} has the tag or commit "${name}". Write a date as 2024-03-31.` };
}

// Offers a runner's tags and then its commits, newest first, to the fields that take a run.
function suggestRuns(runner) {
  const list = byId("runs");
  if (list.runner === runner) return;
  list.runner = runner;
  const runs = runner.runs.toReversed();
  const options = (names) =>
    runs.map((run) => names(run).map((value) => html("option", { value }, `${dayOf(run)} ${run.subject}`)));
  refill(list, options((run) => run.tags), options((run) => [run.key]));
}

// A run's commit, linked if it has a page, and its tags, date and subject.
function describeRun(run) {
  const commit = html("code", {}, run.key);
  return [
    run.linked ? html("a", { href: data.commit_url + run.commit, rel: "noreferrer" }, commit) : commit,
    run.tags.map((tag) => [" ", html("span", { class: "badge" }, tag)]),
    run.date && [" ", html("span", { class: "faint day" }, dayOf(run))],
    run.subject && ` ${run.subject}`,
  ];
}
