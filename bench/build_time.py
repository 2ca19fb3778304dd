"""How the time to build for the CPU grows with the number of nodes. The sizes take turns, and each gives its median.

python bench/build_time.py [NODES ...]
"""

from __future__ import annotations

import argparse
import statistics
import time

from models import chain

import tiercel

TURNS = 5


def seconds_to_build(model: bytes) -> float:
    start = time.perf_counter()
    tiercel.build(model, device="cpu")
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nodes", nargs="*", type=int, default=[1000, 10000, 100000], help="the sizes of the graphs")
    models = {nodes: chain(nodes) for nodes in parser.parse_args().nodes}
    turns = [[seconds_to_build(model) for model in models.values()] for _ in range(TURNS)]
    for nodes, times in zip(models, zip(*turns, strict=True), strict=True):
        print(f"{nodes:>8} nodes {statistics.median(times):8.2f} s, from {min(times):.2f} to {max(times):.2f}")
