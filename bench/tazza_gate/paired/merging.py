"""`tazza merge`: joins the results of a gate's shards. Anything but one whole set of them is broken."""

import dataclasses
import itertools
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tazza_gate.paired.shards import digest_of_names
from tazza_gate.result import UNFINISHED, Origin, Result, Shard
from tazza_gate.system.text import first_few

# A warning that says "3 benchmark(s)" counts those of its own shard.
COUNT = re.compile(r"[0-9][0-9,]{0,12}(?= benchmark\(s\))")
SHORT_DIGEST = 12  # hexadecimal digits, as of a commit


class Part(NamedTuple):
    """One shard's result, and the file that it came from."""

    file: str
    result: Result
    shard: Shard


def merge(results: Sequence[tuple[str, Result]]) -> Result:
    """One result for the whole suite, from each file's name and result. Their order makes no difference."""
    results = sorted(results, key=lambda each: (each[1].shard.number if each[1].shard else 0, each[0]))
    errors = list(_not_shards({file: result for file, result in results if not result.shard}))
    given = [Part(file, result, result.shard) for file, result in results if result.shard]
    if not given:
        return Result("paired", Origin("unknown"), Origin("unknown"), errors=errors)

    model = _most_usual(given)
    differences = [_difference(part, model) for part in given]
    fitting = [part for part, difference in zip(given, differences, strict=True) if not difference]
    errors += _foreign(zip(given, differences, strict=True), model)
    errors += _missing(given, model.shard.count)
    errors += _repeated(fitting)
    parts = list({part.shard.number: part for part in fitting}.values())
    errors += _failures(parts)

    benchmarks = sorted((each for part in parts for each in part.result.benchmarks), key=lambda each: each.name)
    if not errors and digest_of_names(benchmarks) != model.shard.suite_digest:
        found = f"they hold {len(benchmarks):,} of {model.shard.suite_size:,}"
        errors.append(f"the shards do not hold each benchmark once ({found}); run them all again with the same tazza")
    return dataclasses.replace(
        model.result,
        benchmarks=benchmarks,
        errors=errors,
        warnings=_warnings(parts),
        seconds=max(part.result.seconds or 0 for part in parts),
        dependencies=list(dict.fromkeys(each for part in parts for each in part.result.dependencies)),
        suggested_budget=max(part.result.suggested_budget or 0 for part in parts) or None,
        interrupted=False,  # it is an error here, since no one stopped this command
        shard=None,
        merged_shards=len(parts),
    )


def _facts(part: Part) -> dict[str, str]:
    """What the shards of one gate agree in. One that ended early knows only some of it."""
    result, shard = part.result, part.shard
    facts = {
        "number of shards": str(shard.count),
        "base commit": str(result.base.commit)[:SHORT_DIGEST],
        "head commit": str(result.head.commit)[:SHORT_DIGEST],
        "work tree": f"edited ({shard.edits_digest[:SHORT_DIGEST]})" if shard.edits_digest else "without edits",
    }
    if shard.suite_digest:
        for name, side in (("base", result.base), ("head", result.head)):  # a fleet's machines may differ in a patch
            facts[f"{name} Python"] = ".".join(str(side.python).split(".")[:2])
        facts |= {f"setting {name}": value for name, value in shard.settings.items()}
        facts["selection"] = shlex.join(shard.selection) or "everything"
        facts["list of benchmarks"] = f"{shard.suite_size:,} names ({shard.suite_digest[:SHORT_DIGEST]})"
    return facts


def _most_usual(parts: Sequence[Part]) -> Part:
    """The part that the others are held to: one that listed the suite, and is like most others."""
    listed = [part for part in parts if part.shard.suite_digest] or parts
    kinds = [frozenset(_facts(part).items()) for part in listed]
    return listed[kinds.index(Counter(kinds).most_common(1)[0][0])]


def _difference(part: Part, model: Part) -> str:
    """The first thing that shows a part to be of another gate, or nothing."""
    own, usual = _facts(part), _facts(model)
    for name in usual | own if part.shard.suite_digest else own:
        if own.get(name) != usual.get(name):
            return f"its {name} is {own.get(name, 'unknown'):.200}, not {usual.get(name, 'unknown'):.200}"
    return ""


def _not_shards(results: Mapping[str, Result]) -> Iterator[str]:
    if unfinished := [file for file, result in results.items() if UNFINISHED in result.errors]:
        yield f"{first_few(unfinished)}: {UNFINISHED}"
    if others := [file for file, result in results.items() if UNFINISHED not in result.errors]:
        yield f"{first_few(others)}: not the result of a shard; merge only what `tazza gate --shard I/N` wrote"


def _foreign(differences: Iterable[tuple[Part, str]], model: Part) -> Iterator[str]:
    files = defaultdict(list)
    for part, difference in differences:
        if difference:
            files[difference].append(part.file)
    for difference, names in files.items():
        yield f"{first_few(names)}: a shard of another gate than {model.file}: {difference}; run all shards alike"


def _missing(parts: Sequence[Part], count: int) -> Iterator[str]:
    present = {part.shard.number for part in parts if part.shard.count == count}
    if absent := count - len(present):
        first = itertools.islice((number for number in range(1, count + 1) if number not in present), 10)
        numbers = ", ".join(map(str, first)) + ", ..." * (absent > 10)
        subject = f"shard {numbers} of {count} is" if absent == 1 else f"{absent:,} of {count} shards ({numbers}) are"
        yield f"{subject} missing, so part of the suite was not judged; name the JSON of every shard"


def _repeated(parts: Sequence[Part]) -> Iterator[str]:
    for number, same in itertools.groupby(parts, lambda part: part.shard.number):
        if len(files := [part.file for part in same]) > 1:
            yield f"shard {number} is given more than once, as {first_few(files)}; name each shard once"


def _failures(parts: Sequence[Part]) -> Iterator[str]:
    """The shards' own errors. Those that start alike are given once, since a log differs from machine to machine."""
    errors: dict[str, str] = {}
    numbers = defaultdict(list)
    for part in parts:
        for error in part.result.errors + ["interrupted; run it again"] * part.result.interrupted:
            errors.setdefault(first_line := error.partition("\n")[0], error)
            numbers[first_line].append(str(part.shard.number))
    for first_line, error in errors.items():
        yield f"shard{'s' * (len(numbers[first_line]) > 1)} {first_few(numbers[first_line])}: {error}"


def _warnings(parts: Sequence[Part]) -> list[str]:
    """Each warning once, with the counts of benchmarks added up."""
    totals: Counter[tuple[str, ...]] = Counter()
    for warning in (each for part in parts for each in part.result.warnings):
        count = None if warning.startswith("'") else COUNT.search(warning)  # a quoted trailer is the user's text
        around = (warning[: count.start()], warning[count.end() :]) if count else (warning,)
        totals[around] += int(count[0].replace(",", "")) if count else 0
    return [f"{total:,}".join(around) for around, total in totals.items()]
