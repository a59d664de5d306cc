"""The long run: random models of every kind, converted and compared with Keras in the runtime.

    python -m tests.support.random_all --count 1000 --generation 2
    python -m tests.support.random_all --count 1000 --generation 3

A failure names its seed, and `--count 1 --seed SEED` makes that model again.
"""

import argparse
import sys
from collections import Counter

import nnconv
from tests.support import random_functions, random_keras, random_sequences


def check_seed(seed, generation, target, only_sequences=False):
    """One model in seven is a sequence model, and one of Keras 3's others in five is an .h5."""
    if only_sequences or seed % 7 == 0:
        return random_sequences.check_case(seed, generation, target=target)
    case = random_keras.random_case(seed, generation, random_keras.MAKERS + random_functions.MAKERS)
    suffix = ".keras" if generation == 3 and seed % 5 else ".h5"
    random_keras.check_case(case, suffix=suffix, target=target)
    return "right"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="the first model's seed")
    parser.add_argument("--generation", type=int, choices=(2, 3), default=2)
    parser.add_argument("--target", default=".param")
    parser.add_argument("--sequences", action="store_true", help="only sequence models")
    args = parser.parse_args()
    tally = Counter()
    for seed in range(args.seed, args.seed + args.count):
        try:
            verdict, detail = check_seed(seed, args.generation, args.target, args.sequences), ""
        except Exception as error:
            verdict = "refused" if isinstance(error, nnconv.UnsupportedError) else "failed"
            detail = f": {error!r:.500}"
        tally[verdict] += 1
        print(f"seed {seed} {verdict}{detail}", flush=True)
    print(dict(tally))
    return bool(tally["failed"])


if __name__ == "__main__":
    sys.exit(main())
