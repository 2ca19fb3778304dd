"""Runs every test that needs a GPU, over all cores, and then checks the latency with the GPU to itself.

    python scripts/gpu_check.py BUILD [--parts kernels,engine,python,manual,latency] [--logs DIR]

Of the build folder it needs only bin/, lib/ and python/, so these may be copied from another machine.
"""

from __future__ import annotations

import argparse
import collections
import dataclasses
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("kernels", "engine", "python", "manual", "latency")
PRECISIONS = ("fp32", "tf32", "fp16", "bf16")
RANDOM_GRAPHS = 100
GRAPHS_PER_JOB = 10
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short")
TESTS_PER_JOB_OF_SLOW_FILES = {"test_export.py": 3, "test_detector.py": 15, "test_torch.py": 8, "test_segmenter.py": 8}
TIMED_MODELS = ("resnet50_b1", "resnet50_b32", "vit_b16_b1")
GPU_TESTS = "gpu and not install and not ray"


@dataclasses.dataclass
class Job:
    """One process."""

    part: str
    name: str
    command: list[str]
    variables: dict[str, str] = dataclasses.field(default_factory=dict)
    runs_alone: bool = False


@dataclasses.dataclass
class Outcome:
    job: Job
    failure: str
    output: str
    started: float
    ended: float


def kernel_jobs(build: Path, cores: int) -> list[Job]:
    """Many more jobs than cores, since the cases differ a hundredfold in the kernels that they compile."""
    program = str(build / "bin" / "backends_tests")
    cases = ":".join(f"Cuda/*/{precision}" for precision in PRECISIONS)
    shards = 8 * cores
    jobs = [
        Job(
            "kernels",
            f"shard {shard} of {shards}",
            [program, f"--gtest_filter={cases}-*RandomGraphs*"],
            {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(shard)},
        )
        for shard in range(shards)
    ]
    return jobs + [
        Job(
            "kernels",
            f"random graphs from {seed} in {precision}",
            [program, f"--gtest_filter=Cuda/*RandomGraphs/{precision}"],
            {"TIERCEL_RANDOM_SEED": str(seed), "TIERCEL_RANDOM_GRAPHS": str(GRAPHS_PER_JOB)},
        )
        for precision in PRECISIONS
        for seed in range(0, RANDOM_GRAPHS, GRAPHS_PER_JOB)
    ]


def engine_jobs(build: Path) -> list[Job]:
    return [
        Job(
            "engine",
            f"{name}, shard {shard} of {shards}",
            [str(build / "bin" / name)],
            {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(shard)},
        )
        for name, shards in (("cuda_tests", 3), ("engine_tests", 1))
        for shard in range(shards)
    ]


def python_jobs(part: str, paths: list[str], tests_per_job: int) -> list[Job]:
    listing = [*PYTEST, "--collect-only", "-m", f"{GPU_TESTS} and not driver_error", *paths]
    found = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True, check=False)
    if found.returncode != 0:
        sys.exit(f"the tests of the part '{part}' could not be collected:\n{found.stdout}{found.stderr}")
    jobs = []
    counts = collections.Counter(line.split("::")[0] for line in found.stdout.splitlines() if "::" in line)
    for file in sorted(counts, key=lambda file: Path(file).name not in TESTS_PER_JOB_OF_SLOW_FILES):
        # A file of many tests has quick ones, and is slow to collect.
        shards = min(math.ceil(counts[file] / TESTS_PER_JOB_OF_SLOW_FILES.get(Path(file).name, tests_per_job)), 8)
        for shard in range(shards):
            command = [*PYTEST, "-rfEs", "-m", f"{GPU_TESTS} and not driver_error", f"--shard={shard}/{shards}", file]
            jobs.append(Job(part, f"{file}, shard {shard} of {shards}", command))
    return jobs


def find_jobs(part: str, arguments: argparse.Namespace) -> list[Job]:
    if part == "kernels":
        return kernel_jobs(arguments.build, arguments.jobs)
    if part == "engine":
        return engine_jobs(arguments.build)
    if part == "python":
        on_purpose = [*PYTEST, "-rfEs", "-m", f"{GPU_TESTS} and driver_error", "tests/python"]
        return [Job(part, "driver errors", on_purpose), *python_jobs(part, ["tests/python", "tests/models"], 30)]
    if part == "manual":
        return python_jobs(part, ["tests/manual"], 2)
    figures = ["--against", "bench/latency.json", "--record", str(arguments.logs / "latency.json")]
    table = [sys.executable, "bench/latency.py", "--device", "cuda", "--precision", "fp16", "--seconds", "1", *figures]
    return [Job(part, "table", [*table, *TIMED_MODELS], runs_alone=True)]


def run(job: Job, arguments: argparse.Namespace) -> Outcome:
    started = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            with subprocess.Popen(
                job.command,
                cwd=ROOT,
                env=os.environ | job.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            ) as process:
                try:
                    failure = f"exit status {process.returncode}" if process.wait(arguments.timeout) else ""
                except subprocess.TimeoutExpired:
                    process.send_signal(signal.SIGABRT)  # On which pytest prints each thread's stack.
                    failure = f"stopped after {arguments.timeout:g} s"
        except OSError as error:
            failure = str(error)
        output.seek(0)
        outcome = Outcome(job, failure, output.read(), started, time.monotonic())
    with (arguments.logs / f"{job.part}.log").open("a") as log:
        log.write(f"=== {job.name}: {failure or 'passed'}, {outcome.ended - started:.1f} s\n{outcome.output}\n")
    if failure:
        named = [line[:200] for line in outcome.output.splitlines() if line.startswith(("FAILED", "ERROR", "[  FAIL"))]
        print("\n  ".join([f"{job.part}, {job.name}: {failure}", *named[:10]]), flush=True)
    return outcome


def count_tests(outcomes: list[Outcome], verdict: str) -> int:
    """From the last lines of GoogleTest and of pytest."""
    pattern = rf"^\[  {verdict.upper()} +\] (\d+) test|(\d+) {verdict}\b.* in [\d.]+s"
    return sum(int(a or b) for outcome in outcomes for a, b in re.findall(pattern, outcome.output, re.MULTILINE))


def summarise(part: str, outcomes: list[Outcome]) -> str:
    failed = sum(bool(outcome.failure) for outcome in outcomes)
    span = max(outcome.ended for outcome in outcomes) - min(outcome.started for outcome in outcomes)
    times = [outcome.ended - outcome.started for outcome in outcomes]
    verdict = f"{failed} of {len(outcomes)} jobs FAILED" if failed else f"{len(outcomes)} jobs passed"
    if part != "latency":
        verdict += (
            f", with {count_tests(outcomes, 'passed')} tests passed and {count_tests(outcomes, 'skipped')} skipped"
        )
    return f"{part:8} {span:4.0f} s  {verdict}; {sum(times):.0f} s in all, and {max(times):.0f} s for the longest"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("build", type=lambda path: Path(path).resolve())
    parser.add_argument("--parts", type=lambda names: names.split(","), default=PARTS, help="by default all")
    parser.add_argument("--logs", type=lambda path: Path(path).resolve(), help="by default BUILD/gpu-check")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes at once")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each process")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part called {', '.join(sorted(unknown))}; choose from {', '.join(PARTS)}")
    arguments.logs = arguments.logs or arguments.build / "gpu-check"
    return arguments


def main() -> int:
    arguments = parse_arguments()
    started = time.monotonic()
    os.environ["TIERCEL_REQUIRE"] = "gpu"
    for variable, folder in (("PYTHONPATH", "python"), ("LD_LIBRARY_PATH", "lib"), ("PATH", "bin")):
        os.environ[variable] = os.pathsep.join(filter(None, [str(arguments.build / folder), os.environ.get(variable)]))
    if subprocess.run([sys.executable, "-c", "import tiercel; tiercel.find_device('cuda')"], check=False).returncode:
        return 1
    arguments.logs.mkdir(parents=True, exist_ok=True)
    # The kernel suite's jobs are the most even, so they go last and fill the gaps.
    parts = [part for part in ("engine", "manual", "python", "kernels", "latency") if part in arguments.parts]
    for part in parts:
        (arguments.logs / f"{part}.log").write_text("")

    with ThreadPoolExecutor(arguments.jobs) as pool:
        jobs = [job for found in pool.map(lambda part: find_jobs(part, arguments), parts) for job in found]
        outcomes = list(pool.map(lambda job: run(job, arguments), [job for job in jobs if not job.runs_alone]))
    for job in jobs:
        if job.runs_alone:
            outcomes.append(run(job, arguments))
            print(outcomes[-1].output)

    for part in parts:
        print(summarise(part, [outcome for outcome in outcomes if outcome.job.part == part]))
    print(f"{'total':8} {time.monotonic() - started:4.0f} s  The logs are in {arguments.logs}")
    # A filter that matches nothing is no failure to GoogleTest.
    empty = [p for p in parts if p != "latency" and not count_tests([o for o in outcomes if o.job.part == p], "passed")]
    return int(bool(empty) or any(outcome.failure for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
