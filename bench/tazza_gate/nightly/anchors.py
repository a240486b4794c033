"""Says which commit each benchmark is measured against, and what its steady values were on earlier commits.

A steady value is the anchor's level times one paired ratio, so one commit's error is in no other commit's value.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tazza_gate.nightly.catalogue import Measure
from tazza_gate.nightly.pairing import Selected
from tazza_gate.nightly.result_file import ResultFile, Value
from tazza_gate.nightly.state import Anchor
from tazza_gate.nightly.store import RunnerStore
from tazza_gate.paired.ratios import Ratio

LOOK_BACK = 50  # results that are searched for a benchmark's last value. Each new benchmark costs reading them all

Values = dict[Measure, Value]  # of one benchmark at one commit


class Latest(NamedTuple):
    """A benchmark's last steady values."""

    commit: str
    values: Values

    def as_anchor(self, version: str | None) -> Anchor:
        return Anchor(self.commit, version, {measure: each.value for measure, each in self.values.items()})


@dataclass(frozen=True)
class Anchors:
    by_id: dict[str, list[Anchor]]  # a part of the runner's state. Former anchors stay, for the commits of their time
    positions: Mapping[str, float]  # of the branch's commits. An anchor that has left the branch is passed over
    store: RunnerStore

    def at(self, name: str, commit: str) -> Anchor | None:
        """The anchor that is in force at a commit."""
        earlier = [each for each in self._on_branch(name) if self.positions[each.commit] <= self.positions[commit]]
        return earlier[-1] if earlier else None

    def after(self, name: str, commit: str) -> Anchor | None:
        """The first anchor that is later than a commit."""
        return next((x for x in self._on_branch(name) if self.positions[x.commit] > self.positions[commit]), None)

    def move(self, benchmark: Selected, to: Latest) -> None:
        others = [each for each in self._on_branch(benchmark.id) if each.commit != to.commit]
        self.by_id[benchmark.id] = [*others, to.as_anchor(benchmark.version)]

    def latest(self, benchmarks: Collection[Selected], commit: str) -> dict[Selected, Latest]:
        """Find the benchmarks' last steady values up to a commit. Those that have none in their version are left out.

        An anchor's level wins over the file of its commit, since it holds any later change of the environment.
        """
        found: dict[Selected, Latest] = {}
        earlier = [each for each in self.store.among(self.positions) if self.positions[each] <= self.positions[commit]]
        for stored in earlier[::-1][:LOOK_BACK]:
            if (lacking := [each for each in benchmarks if each not in found]) and (file := self.store.read(stored)):
                found |= {each: Latest(stored, values) for each in lacking if (values := values_in(file, each))}
        for benchmark in benchmarks:
            anchor, stored_at = self.at(benchmark.id, commit), found[benchmark].commit if benchmark in found else None
            is_usable = anchor and anchor.version == benchmark.version
            if anchor and is_usable and self.positions[anchor.commit] >= self.positions.get(stored_at or "", 0):
                found[benchmark] = Latest(anchor.commit, {key: Value(x, x, x) for key, x in anchor.levels.items()})
        return found

    def before_environment_change(
        self, anchors: Mapping[Selected, Anchor], own: str, commit: str
    ) -> dict[Selected, Anchor]:
        """Give anchors their former levels, if those have since taken a change of the environment later than `commit`.

        `own` is the anchors' commit. Its file has the former levels, and the notes of a later one have the change.
        """
        file = self.store.read(own) if anchors else None
        stored = {each: Latest(own, values) for each in anchors if file and (values := values_in(file, each))}
        former = {each: latest.as_anchor(each.version) for each, latest in stored.items()}
        moved = {each: old for each, old in former.items() if not old.levels.items() <= anchors[each].levels.items()}
        between = (x for x, at in self.positions.items() if self.positions[own] < at <= self.positions[commit])
        files = filter(None, map(self.store.read, self.store.among(between) if moved else ()))
        return {} if any(each.notes.environment_changes for each in files) else moved

    def _on_branch(self, name: str) -> list[Anchor]:
        kept = [each for each in self.by_id.get(name, []) if each.commit in self.positions]
        return sorted(kept, key=lambda each: self.positions[each.commit])


def values_in(file: ResultFile, benchmark: Selected) -> Values:
    return {each.measure: value for each in benchmark.series if (value := file.value(each.stored, each.version))}


def steady_values(anchor: Anchor, ratios: Mapping[Measure, Ratio]) -> Values:
    """Multiply an anchor's levels by a commit's ratios to it. A measure without a level gets the anchor's amount."""

    def steady(level: float, ratio: Ratio) -> Value:
        if ratio.is_absolute or level <= 0:
            return Value(ratio.head, ratio.head, ratio.head, ratio.pairs)
        return Value(level * ratio.ratio, level * ratio.low, level * ratio.high, ratio.pairs)

    return {key: steady(anchor.levels.setdefault(key, ratio.base), ratio) for key, ratio in ratios.items()}


def as_equal(ratios: Mapping[Measure, Ratio]) -> dict[Measure, Ratio]:
    """Make the ratios of a commit to itself exactly 1."""
    return {key: ratio._replace(ratio=1, low=1, high=1, base=ratio.head) for key, ratio in ratios.items()}
