"""What the runtime itself costs: each call's time on a tiny model, and memory over a long run under load.

python bench/overhead.py [--device cuda] [--runs 100000]
"""

from __future__ import annotations

import argparse
import asyncio
import ctypes
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from models import Graph

import tiercel

THREADS, TASKS = 16, 1000


def time_call(title: str, call: Callable[[], object], afterwards: Callable[[], object] = lambda: None) -> None:
    times = []
    for _ in range(5000):
        start = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - start)
        afterwards()
    print(f"{title:<22}{statistics.median(times) / 1e3:8.1f} us")


def time_calls(engine: tiercel.Engine) -> None:
    context, stream, x = engine.create_context(), tiercel.Stream(engine.device), np.ones((1, 8), np.float32)
    context.bind("x", tiercel.Tensor.from_numpy(x, engine.device))
    handle = stream.handle
    time_call("enqueue", lambda: context.enqueue(stream=handle), stream.synchronize)
    time_call("enqueue and wait", lambda: context.enqueue(stream=handle).wait())
    time_call("infer", lambda: context.infer({"x": x}))


def gpu_bytes_in_use(ordinal: int) -> int:
    """By every process, as the driver counts them."""
    driver = ctypes.CDLL("libcuda.so.1")
    device, context, free, total = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    results = [
        driver.cuDeviceGet(ctypes.byref(device), ordinal),
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device),
        driver.cuCtxPushCurrent_v2(context),
        driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)),
        driver.cuCtxPopCurrent_v2(ctypes.byref(context)),
        driver.cuDevicePrimaryCtxRelease_v2(device),
    ]
    if any(results):
        raise RuntimeError(f"the driver did not say how much memory is free: its calls returned {results}")
    return total.value - free.value


def memory_in_use(device: str) -> str:
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    text = f"{resident / 2**20:.1f} MiB on the host"
    if device != "cpu":
        text += f" and {gpu_bytes_in_use(int(device.removeprefix('cuda:'))) / 2**20:.1f} on the GPU"
    return text


def load(engine: tiercel.Engine, runs: int) -> None:
    """Every run has its own input, and every answer is checked."""
    output = engine.outputs[0].name

    def by_thread(first: int) -> None:
        context = engine.create_context()
        for value in range(first, runs, THREADS):
            assert (context.infer({"x": np.full((1, 8), value, np.float32)})[output] == -value).all()

    async def by_task(pool: tiercel.ContextPool, first: int) -> None:
        for value in range(first, runs, TASKS):
            assert ((await pool.infer({"x": np.full((1, 8), value, np.float32)}))[output] == -value).all()

    def threads() -> None:
        with ThreadPoolExecutor(THREADS) as executor:
            list(executor.map(by_thread, range(THREADS)))

    async def tasks() -> None:
        pool = tiercel.ContextPool(engine, contexts=4)
        await asyncio.gather(*(by_task(pool, first) for first in range(TASKS)))

    for title, work in [(f"{THREADS} threads", threads), (f"{TASKS} tasks, a pool", lambda: asyncio.run(tasks()))] * 2:
        start = time.perf_counter()
        work()
        rate = runs / (time.perf_counter() - start)
        print(f"{title:<22}{rate:8.0f} runs/s, then {memory_in_use(engine.device)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=100_000)
    arguments = parser.parse_args()
    graph = Graph()
    negation = tiercel.build(graph.finish([1, 8], graph.add("Neg", "x")), device=arguments.device)
    time_calls(negation)
    load(negation, arguments.runs)
