"""How often the gate and the intervals are right, by resampling real seeds.

python -m benchmarks.gate_rates results/quick/thirty_seeds.csv 3000
"""

import sys

import numpy as np
import pandas as pd

from dmlbench import load_results
from dmlbench.analysis.gate.findings import FAILED
from dmlbench.analysis.gate.limits import by_spread, spreads
from dmlbench.analysis.gate.scores import check_scores
from dmlbench.analysis.statistics import Estimate
from dmlbench.analysis.summary import current_summaries

REFERENCE_SEEDS = 10
DROP = 0.03


def gate_rates(results, draws, run_seeds=3):
    """The share of unchanged runs that fail, and for each loss the share of drops in Recall@1 that are caught."""
    random, seeds = np.random.default_rng(0), results["seed"].unique()
    alarms, caught = [], []
    for _ in range(draws):
        theirs, ours = np.split(random.permutation(seeds)[: REFERENCE_SEEDS + run_seeds], [REFERENCE_SEEDS])
        reference = current_summaries(results[results["seed"].isin(theirs)])
        fresh = results[results["seed"].isin(ours)]
        # Under the reference's seeds, as after an edit that changes the bits, the paired test can raise an alarm too.
        renamed = fresh.assign(seed=fresh["seed"].map(dict(zip(ours, theirs, strict=False))))
        alarms.append(any(found.outcome == FAILED for found in check_scores(current_summaries(renamed), reference)))
        # Each loss is judged apart from the others' scores, so one table can hold every loss's drop.
        dropped = current_summaries(fresh.assign(**{"recall@1": fresh["recall@1"] - DROP}))
        caught.append({found.subject: found.outcome == FAILED for found in check_scores(dropped, reference)})
    return np.mean(alarms), pd.DataFrame(caught).mean()


def smallest_drops(results, draws, run_seeds=3):
    """For each loss, the drop in Recall@1 that is caught in 95 of 100 draws."""
    scores = results.pivot_table("recall@1", "seed", "loss", sort=False)
    random, values, needed = np.random.default_rng(0), scores.to_numpy(), []
    for _ in range(draws):
        theirs, ours = np.split(random.permutation(values)[: REFERENCE_SEEDS + run_seeds].T, [REFERENCE_SEEDS], axis=1)
        spread = spreads(dict(zip(scores, theirs, strict=True))).values()
        limits = [by_spread(*each, "recall@1", len(spread)) for each in zip(ours, theirs, spread, strict=True)]
        needed.append([limit.allowed - limit.drop for limit in limits])
    return pd.Series(np.quantile(needed, 0.95, axis=0), scores.columns)


def coverage(results, draws, seeds):
    """How often a 95% interval holds the mean of all seeds: for scores, and for differences from contrastive."""
    scores = results.pivot_table("recall@1", "seed", "loss")
    differences = scores.sub(scores.pop("contrastive"), axis=0)
    random, shares = np.random.default_rng(0), []
    for table in (results.pivot_table("recall@1", "seed", "loss").to_numpy(), differences.to_numpy()):
        # With replacement, so that the table's mean is the true one.
        samples = table[random.integers(len(table), size=(draws, seeds))] - table.mean(0)
        estimates = [Estimate.of(column) for sample in samples for column in sample.T]
        shares.append(np.mean([abs(estimate.mean) <= estimate.margin() for estimate in estimates]))
    return shares


if __name__ == "__main__":
    table, count = load_results(sys.argv[1]), int(sys.argv[2])
    false_alarms, catches = gate_rates(table, count)
    print(f"False alarms: {false_alarms:.2%}")
    drops = {f"smallest drop, {seeds} seeds": smallest_drops(table, count, seeds) for seeds in (3, 10)}
    print((100 * pd.DataFrame({"caught": catches} | drops)).round(1).to_string())
    for seeds in (3, 5, 10):
        print(
            "Coverage with {} seeds: {:.1%} for scores, {:.1%} for differences".format(
                seeds, *coverage(table, count, seeds)
            )
        )
