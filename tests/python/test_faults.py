"""Faults that kernels meet while they run, and how each kind of caller hears of them."""

from __future__ import annotations

import asyncio
import queue

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import context_of, fails, model

import tiercel

TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)
LOOKUP = model("(int64[3] i) => (float[3, 4] y) { [embed] y = Gather(table, i) }", table=TABLE)
GOOD, BAD = np.array([1, -10, 9]), np.array([1, 10, 9])
NAMES_THE_NODE = "node 'embed' an index"


def bound(device, indices):
    context = context_of(LOOKUP, device)
    context.bind("i", tiercel.Tensor.from_numpy(indices, device))
    return context


def recovers(context, device):
    context.bind("i", tiercel.Tensor.from_numpy(GOOD, device))
    context.enqueue().wait()
    assert_array_equal(context.output("y").numpy(), TABLE[GOOD])


def test_infer_names_the_node_and_goes_on(device):
    context = context_of(LOOKUP, device)
    for _ in range(2):
        with fails("invalid_argument", NAMES_THE_NODE):
            context.infer({"i": BAD})
        assert_array_equal(context.infer({"i": GOOD})["y"], TABLE[GOOD])


def by_callback(context):
    failures = queue.Queue()
    context.enqueue().then(failures.put)
    raise failures.get(timeout=60)


def by_awaiting(context):
    async def run():
        await context.enqueue()

    asyncio.run(run())


def by_output(context):
    context.enqueue()
    context.output("y")


@pytest.mark.parametrize("ask", [lambda context: context.enqueue().wait(), by_callback, by_awaiting, by_output])
def test_every_way_of_waiting_reports_it_once(device, ask):
    context = bound(device, BAD)
    with fails("invalid_argument", NAMES_THE_NODE):
        ask(context)
    recovers(context, device)


@pytest.mark.parametrize("call", [lambda context: context.enqueue(), lambda context: context.infer({"i": GOOD})])
def test_a_caller_who_never_waits_hears_at_the_next_call(device, call):
    context, stream = bound(device, BAD), tiercel.Stream(device)
    context.enqueue(stream)
    stream.synchronize()
    with fails("invalid_argument", "an earlier run failed.*" + NAMES_THE_NODE):
        call(context)
    recovers(context, device)


def test_a_run_that_ended_well_stays_so(device):
    context = bound(device, GOOD)
    first = context.enqueue()
    first.wait()
    context.bind("i", tiercel.Tensor.from_numpy(BAD, device))
    second = context.enqueue()
    for _ in range(2):
        with fails("invalid_argument", NAMES_THE_NODE):
            second.wait()
    first.wait()


def test_contexts_of_one_engine_keep_their_faults_apart(device):
    pool = tiercel.ContextPool(tiercel.build(LOOKUP, device=device), contexts=3)
    futures = [pool.submit({"i": BAD if n % 3 == 0 else GOOD}) for n in range(60)]
    for n, future in enumerate(futures):
        if n % 3 == 0:
            with fails("invalid_argument", NAMES_THE_NODE):
                future.get()
        else:
            assert_array_equal(future.get()["y"], TABLE[GOOD])


def test_padding_around_a_check_is_no_fault(device):
    source = model(
        "(int32[5] a, int32[5] b) => (int32[9] y) { q = Div(a, b)  y = Pad(q, pads) }", pads=np.array([2, 2])
    )
    context, a = context_of(source, device), np.arange(5, dtype=np.int32)
    assert_array_equal(context.infer({"a": 6 * a, "b": a * 0 + 3})["y"], np.pad(2 * a, 2))
    with fails("invalid_argument", "divisor of zero"):
        context.infer({"a": a, "b": a})


COUNTER = model(
    "(int64[1] i, float[1, 4] total) => (float[1, 4] next) { [embed] row = Gather(table, i)  next = Add(total, row) }",
    table=TABLE,
)


def test_infer_leaves_the_state_as_it_was(device):
    context = context_of(COUNTER, device, state={"total": "next"})
    context.infer({"i": [2]})
    with fails("invalid_argument", NAMES_THE_NODE):
        context.infer({"i": [77]})
    assert_array_equal(context.state("total").numpy(), TABLE[[2]])


def test_a_queued_run_says_that_the_state_is_lost(device):
    context = context_of(COUNTER, device, state={"total": "next"})
    context.bind("i", tiercel.Tensor.from_numpy(np.array([77]), device))
    with fails("invalid_argument", "state starts again from zeros"):
        context.enqueue().wait()
    assert not context.state("total").numpy().any()
