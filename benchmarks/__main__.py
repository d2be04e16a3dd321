"""Times knn_xp on the CPU beside its peers: `python -m benchmarks [group ...]`."""

import argparse
import secrets
import warnings

import knn_xp
from benchmarks import draws, features, search
from benchmarks.timing import HEADER, ROUNDS, race, summary

GROUPS = ("headline", "hard", "calls", "family", "fit", "draws")
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", default=GROUPS, help=f"any of {', '.join(GROUPS)}")
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="for the draws")
parser.add_argument("--draws", type=int, default=60)
parser.add_argument("--rounds", type=int, default=ROUNDS)
parser.add_argument("--only", type=int, nargs="+", help="positions within the group")
arguments = parser.parse_args()

warnings.simplefilter("ignore")
knn_xp.set_config(progress=False)
workloads = {
    "headline": search.headline(),
    "hard": search.hard(),
    "calls": features.calls(),
    "family": features.family(),
    "fit": draws.fits(),
    "draws": draws.draws(arguments.seed, arguments.draws),
}
for group in arguments.groups:
    print(f"\n## {group}" + f", from seed {arguments.seed}" * (group == "draws") + f"\n\n{HEADER}")
    results = []
    for position, make in enumerate(workloads[group]):
        if arguments.only is None or position in arguments.only:
            results.append(race(make(), arguments.rounds))
            print(results[-1], flush=True)
    if group == "draws":
        print(f"\nWorst first:\n\n{summary(results)}")
