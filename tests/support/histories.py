"""Synthetic histories. As a script, this prints the detectors' tables in docs/reference/history.md."""

import numpy as np

NIGHTS = 60


def noisy(rng, levels, noise):
    return np.asarray(levels, float) * (1 + noise * rng.standard_normal(len(levels)))


def spiked(rng, values):
    values[rng.choice(len(values), 2, replace=False)] *= rng.uniform(1.5, 3, 2)
    return values


def step(rng, size=1.25, noise=0.1):
    return spiked(rng, noisy(rng, np.where(np.arange(NIGHTS) < rng.integers(20, 41), 1, size), noise))


def creep(rng, noise, before=20, after=25):
    return noisy(rng, 1.015 ** np.r_[np.zeros(before), 1:16, np.full(after, 15)], noise)


def flat(rng, noise=0.03):
    return noisy(rng, np.ones(NIGHTS), noise)


def two_speeds(rng):
    return flat(rng, 0.02) * np.where(rng.random(NIGHTS) < 0.2, 1.3, 1)


def scattered(rng):
    """A 12% step, with spikes of up to 25% either way in an eighth of the nights."""
    spikes = rng.uniform(1.03, 1.25, 200) ** rng.choice([0, 1, -1], 200, p=[0.87, 0.08, 0.05])
    return noisy(rng, np.repeat([1, 1.12], 100), 0.01) * spikes


def heavy_tailed(rng):
    return np.repeat([1, 1.12], 100) * np.exp(0.015 * rng.standard_t(2, 200))


def pool(rng, shares_before, shares_after, size=1, speeds=(1, 1.27, 1.63, 1.82), nights=60):
    """Runs on runners of several speeds, whose shares and code may change half way."""
    halves = [rng.choice(speeds, nights, p=shares) for shares in (shares_before, shares_after)]
    return noisy(rng, np.r_[halves[0], size * halves[1]], 0.02)


MOSTLY_FAST, MOSTLY_SLOW = (0.7, 0.1, 0.1, 0.1), (0.1, 0.1, 0.1, 0.7)

ROWS = {  # the series, and the ratio of its one change
    "10% noise, two spikes, a 25% step": (step, 1.25),
    "3% noise, two spikes, a 10% step": (lambda rng: step(rng, 1.1, 0.03), 1.1),
    "10% noise, two spikes, a 10% step": (lambda rng: step(rng, 1.1), 1.1),
    "1% noise, 15 commits of +1.5%": (lambda rng: creep(rng, 0.01), 1.25),
    "3% noise, 15 commits of +1.5%": (lambda rng: creep(rng, 0.03), 1.25),
    "The same, ending with the 15th": (lambda rng: creep(rng, 0.03, 45, 0), 1.25),
    "The same, with only one result before them": (lambda rng: creep(rng, 0.03, 1, 0), 1.25),
    "Flat, 3% noise": (flat, None),
    "Flat, 3% noise, 16 results": (lambda rng: flat(rng)[:16], None),
    "Flat, 10% noise, two spikes": (lambda rng: spiked(rng, flat(rng, 0.1)), None),
    "Flat, 2% noise, the last night +50%": (lambda rng: flat(rng, 0.02) * np.r_[np.ones(NIGHTS - 1), 1.5], None),
    "Flat, 2% noise, a fifth of the nights +30%": (two_speeds, None),
    "120 nights on four speeds, whose mix changes": (lambda rng: pool(rng, MOSTLY_FAST, MOSTLY_SLOW), None),
    "120 nights on four speeds, a 15% step": (lambda rng: pool(rng, MOSTLY_SLOW, MOSTLY_SLOW, 1.15), 1.15),
}


COMMITS = np.arange(30)
PAIRS = 8  # behind each paired value's interval


def paired(rng, levels, noise, unstated=0.0):
    """Paired values and their standard errors, from Student's intervals. `unstated` is noise that those leave out."""
    pairs = noise * np.sqrt(PAIRS) * rng.standard_normal((len(levels), PAIRS))
    errors = 2.365 / 1.96 * pairs.std(axis=1, ddof=1) / np.sqrt(PAIRS)
    return levels * np.exp(pairs.mean(axis=1) + unstated * rng.standard_normal(len(levels))), errors


def creeping(first, last):
    """Levels that rise by 1% at each commit from `first` to `last`."""
    return 1.01 ** (COMMITS.clip(first - 1, last) - first + 1)


PAIRED_ROWS = {  # the levels without a step, and the commits at which one of 5% may come
    "Flat": (np.ones(30), None),
    "A 5% step": (np.ones(30), (5, 26)),
    "A creep of 1% a commit throughout": (creeping(1, 29), None),
    "A creep over 10 commits": (creeping(11, 20), None),
    "A 5% step, and later a creep over 12 commits": (creeping(18, 29), (5, 13)),
    "A 5% step within a creep throughout": (creeping(1, 29), (5, 26)),
}


def paired_outcomes(row, noise, seeds, unstated=0.0):
    """Give the share of seeded series with each outcome."""
    from tazza_gate.history.paired_detector import detect

    levels, places = PAIRED_ROWS[row]
    counts = dict.fromkeys(["at its commit", "in its range", "another step", "creep"], 0)
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        place = rng.integers(*places) if places else len(COMMITS)
        shifts = detect(*paired(rng, levels * 1.05 ** (place <= COMMITS), noise, unstated), 0.05).shifts
        steps = [each for each in shifts if not each.gradual]
        counts["at its commit"] += [each.first for each in steps] == [place]
        counts["in its range"] += any(each.good < place <= each.bad for each in steps)
        counts["another step"] += any(not each.good < place <= each.bad for each in steps)
        counts["creep"] += any(each.gradual for each in shifts)
    return {outcome: count / seeds for outcome, count in counts.items()}


def by_tazza(values):
    from tazza_gate.history.detector import detect

    return [np.exp(shift.size) for shift in detect(values, 0.05).shifts if shift.size > 0 and not shift.mix]


def by_asv(values):
    from asv.step_detect import detect_regressions, detect_steps

    regressions = detect_regressions(detect_steps(values.tolist()), threshold=0.05)[2] or []
    return [after / before for _, _, before, after in regressions]


def main(seeds=200):
    for name, (make, truth) in ROWS.items():
        cells = []
        for detector in (by_tazza, by_asv):
            found = [detector(make(np.random.default_rng(seed))) for seed in range(seeds)]
            counts = np.bincount([min(len(each), 2) for each in found], minlength=3) / seeds
            cells.append(" / ".join(f"{100 * share:.1f}" for share in counts))
        print(f"| {name} | {int(truth is not None)} | {' | '.join(cells)} |", flush=True)
    print()
    for row in PAIRED_ROWS:
        shares = [paired_outcomes(row, noise, 10 * seeds if row == "Flat" else seeds) for noise in (0.005, 0.01, 0.015)]
        cells = [" / ".join(f"{100 * each[outcome]:.1f}" for each in shares) for outcome in shares[0]]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
