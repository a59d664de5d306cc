"""Converts damaged copies of small models, and reports whatever is not a result or a refusal.

    python -m tests.fuzz onnx keras --count 10000 --seed 1
    python -m tests.fuzz onnx --seed 1 --index 4711      # one input again, with its traceback

The models are built once and kept in FOLDER/seeds, and faulty inputs go to FOLDER/faults.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from time import perf_counter

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from tests.fuzz.harness import TARGETS, Campaign


def run(campaign, indices):
    """The number of faults."""
    start, verdicts, faults = perf_counter(), Counter(), Counter()
    for index, outcome in campaign.outcomes(indices):
        verdicts[outcome.verdict] += 1
        if outcome.verdict == "fault":
            faults[outcome.kind] += 1
            if faults[outcome.kind] == 1:
                print(f"{campaign.target} --index {index}: {outcome.kind}", flush=True)
                print(f"    {outcome.message[:200]!a}\n    {campaign.keep(index, outcome)}")
        if len(indices) == 1:
            print(outcome.message, outcome.traceback, sep="\n")
    counts = ", ".join(f"{verdicts[name]} {name}" for name in ("converted", "refused", "fault"))
    print(f"{campaign.target}: {counts}s, {len(indices) / (perf_counter() - start):.0f} a second")
    for kind, count in faults.most_common():
        print(f"{count:8} {kind}")
    return verdicts["fault"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("targets", nargs="+", choices=[*TARGETS, "all"])
    add("--count", type=int, default=1000, help="inputs for each target")
    add("--seed", type=int, default=0)
    add("--index", type=int, help="run only this input")
    add("--seconds", type=float, default=3, help="processor time that one input may take")
    add("--quick", action="store_true", help="few models, and none that needs TensorFlow")
    add("--folder", type=Path, default=Path(tempfile.gettempdir(), "nnconv-fuzz"))
    args = parser.parse_args()
    indices = range(args.count) if args.index is None else range(args.index, args.index + 1)
    targets = TARGETS if "all" in args.targets else args.targets
    campaigns = (Campaign(t, args.seed, args.folder, args.seconds, args.quick) for t in targets)
    return sum(run(campaign, indices) for campaign in campaigns) > 0


if __name__ == "__main__":
    sys.exit(main())
