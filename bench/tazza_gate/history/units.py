"""What a unit or a name says of a series' values: their scale, and which way is worse."""

import functools
import itertools
import re
import unicodedata
from typing import NamedTuple


class Unit(NamedTuple):
    name: str | None  # "seconds", "bytes", or a rate such as "ops/s"; None if not even the worse way can be told
    factor: float = 1  # what to multiply the numbers by


# Units for values of which only the worse way is known. They are not shown beside a number.
RATE = "rate"  # less is worse, as of `throughput`
AMOUNT = "amount"  # more is worse, as of `peak_memory`

SECONDS_IN = {
    word: factor
    for words, factor in {
        "ns nsec nanos nanosecond nanoseconds": 1e-9,
        "us \N{GREEK SMALL LETTER MU}s usec micros microsecond microseconds": 1e-6,
        "ms msec msecs millis millisecond milliseconds": 1e-3,
        "s sec secs second seconds": 1,
        "mins minute minutes": 60,  # `min` alone is as often a minimum
        "hr hour hours": 3600,
    }.items()
    for word in words.split()
}
BYTES_IN = {"byte": 1, "bytes": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 2**10, "mib": 2**20}
BYTES_IN |= {"gib": 2**30, "tib": 2**40, "kilobytes": 1e3, "megabytes": 1e6, "gigabytes": 1e9}
PERIODS = {*SECONDS_IN, "min", "h", "day"}
RATE_SYMBOL = re.compile(r"[fqrti]ps|[kmgt]?(bps|flops|iops|ops|hz)")
RATE_WORDS = {"throughput", "bandwidth", "speedup", "framerate", "fps", "qps", "rps", "tps", "gflops"}
RATE_OF_WORK = re.compile(r"\b(frame|request|message|token|transfer)s? rate$")
# What rates commonly count, as in `tokens_sec`. A singular is left out, since `frame_s` is the time of one.
WORK = re.compile(r"(tok|img|req|msg)s?|(token|sample|image|frame|iter|iteration|item|request|row|message|op)s|queries")
# These are rates only with nothing before them, as in `lines_sec`: `read_lines_s` is a time.
THINGS = re.compile(r"(event|line|record|file|page|doc|word|packet|transaction|call|step|batche|job|task)s")
UNWANTED = re.compile(r"errors?|faults?|failures?|misses|drops?|retries|timeouts|allocs|allocations")
AMOUNT_WORDS = {"memory", "mem", "rss", "maxrss", "vram", "size", "instructions", "allocs", "allocations"}
SIZE_WORDS = {*AMOUNT_WORDS, "peak"}
TIME_WORDS = {"time", "latency", "duration", "elapsed", "runtime"}
TEST_PREFIXES = {"test", "bench", "benchmark"}  # `test_throughput` may well hold that test's seconds
STATISTIC = re.compile(r"mean|median|avg|average|min|max|best|total|p|\d+")  # as in latency_ms_p99
# Scores, of which more may be better or worse. `compute_loss` is a time, so some count only with nothing before them.
SCORE = re.compile(
    r"(.* )?(accuracy|acc|f 1|auc|bleu|perplexity|score|ratio|rate|percent|percentage|pct|utili[sz]ation|%)"
    r"|((train|training|val|valid|validation|test|eval) )?(loss|error|errors|precision|recall|coverage|speed|count)"
)
BRACKETED = re.compile(r"(?:\(| \[)([^()\[\]]{1,30})[)\]]$")  # a bracket without a space holds pytest's parameters


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Unit | None:
    """Read a unit such as `ms`, `MiB`, `ns/op` or `images per second`, or return None if it is none."""
    text = unicodedata.normalize("NFKC", text).strip().lower()
    what, *per = (part.strip() for part in re.split(r"/|(?:^|[ _])per[ _]", text, maxsplit=1))
    if per and per[0] in PERIODS:  # fewer errors a second are not worse, and seconds a second are a share
        return Unit(None) if what in SECONDS_IN or UNWANTED.search(what) else Unit(text)
    if what in SECONDS_IN:
        return Unit("seconds", SECONDS_IN[what])
    if what in BYTES_IN or (per and what == "b"):
        return Unit("bytes", BYTES_IN.get(what, 1))
    if RATE_SYMBOL.fullmatch(what) or text == "%":
        return Unit(text)
    return Unit(AMOUNT) if UNWANTED.fullmatch(what) else None


def is_size(unit: str | None) -> bool:
    """Say whether the unit is one of memory or of another amount, which the speed of a machine does not move."""
    return base(unit).name in ("bytes", AMOUNT)


def direction(unit: str | None) -> int:
    """Return 1 if more of the unit is worse, -1 if less is, and 0 if that is not known."""
    name = unit if unit in (RATE, AMOUNT, None) else (parse(unit or "") or Unit(None)).name
    return 0 if name in (None, "%") else 1 if name in ("seconds", "bytes", AMOUNT) else -1


def base(unit: str | None) -> Unit:
    """Return the unit as seconds or bytes with its factor, if it is a multiple of either, and otherwise as it is."""
    parsed = parse(unit or "")
    return parsed if parsed and parsed.name in ("seconds", "bytes") else Unit(unit)


def in_name(name: str) -> Unit | None:
    """Find the unit in a name such as `matmul (ms)`, `peak_mb` or `imagesPerSecond`. None if the name gives no hint."""
    name = unicodedata.normalize("NFKC", name)
    if (bracketed := BRACKETED.search(name)) and (unit := parse(bracketed[1])):
        return unit
    name = re.sub(r"\[.*\]$", "", name.rpartition("::")[2]).replace("/", " per ")
    name = re.sub(r"(?<![a-z])per(?=sec|min)", "per ", name)
    words = re.findall(r"[^\W\d_]+|\d+|%", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())
    while len(words) > 1 and STATISTIC.fullmatch(words[-1]) and words[-2] not in ("per", "f"):
        words.pop()
    return (_at_the_end(words) or _implied(words)) if words else None


def _at_the_end(words: list[str]) -> Unit | None:
    """Read the unit that a name's last words spell."""
    if "per" in words[:-1]:
        at = words.index("per")
        what, divisors = "".join(words[max(at - 1, 0) : at]), [b for a, b in itertools.pairwise(words) if a == "per"]
        per = next((each for each in divisors if each in PERIODS), divisors[0])  # as in images_per_gpu_per_second
        if unit := parse(f"{what}/{'s' if SECONDS_IN.get(per) == 1 else per}"):
            return unit
    if len(words) > 1 and words[-1] in ("s", "sec") and not any(map(str.isdigit, words[-3:-2])):
        if words[-2] in BYTES_IN and len(words[-2]) <= 3:  # copy_mb_s, unlike to_bytes_s
            return Unit(f"{words[-2]}/s")
        if words[-2] in ("tok", "req") or (len(words) == 2 and THINGS.fullmatch(words[0])):
            return Unit(f"{words[-2]}/s")
        if WORK.fullmatch(words[-2]):
            return Unit(f"{words[-2]}/s" if len(words) == 2 else None)  # load_images_s may be either
    if len(words) > 1 and words[-2] in ("throughput", "bandwidth") and words[-1] in BYTES_IN:
        return Unit(RATE)
    if words[-1] == "ops" and len(words) > 1:  # string_ops is a time
        return None
    unit = parse(words[-1])
    if unit and unit.name != "seconds" and len(words) > 1 and words[-2].isdigit():
        # copy_10_mb and render_60_fps may be times, with the unit a parameter's
        return Unit(AMOUNT if unit.name in ("bytes", AMOUNT) else None)
    return unit


def _implied(words: list[str]) -> Unit | None:
    """Tell the kind of quantity from a name without a unit."""
    is_time = not TIME_WORDS.isdisjoint(words)
    for word, following in itertools.pairwise(words):  # as in peak_mb_train; but ms_marco is a name
        if (word in TIME_WORDS and following in SECONDS_IN) or (word in SIZE_WORDS and following in BYTES_IN):
            return parse(following)
    if not RATE_WORDS.isdisjoint(words) or RATE_OF_WORK.search(" ".join(words)):
        return Unit(None if is_time or words[0] in TEST_PREFIXES else RATE)
    if SCORE.fullmatch(" ".join(words)):
        return Unit(None)
    if is_time:
        return Unit("seconds")
    return Unit(AMOUNT) if words[-1] in AMOUNT_WORDS and words[0] not in TEST_PREFIXES else None
