"""What all Python tests share: the `device` fixture, the `gpu` and `nvrtc` markers, and a private cache."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator

import pytest

import tiercel


@functools.cache
def why_no_gpu() -> str | None:
    try:
        tiercel.find_device("cuda")
    except tiercel.Error as error:
        return str(error)
    return None


@functools.cache
def why_no_nvrtc() -> str | None:
    found = {part["name"]: part for part in tiercel.describe_system()["components"]}
    compiler = found.get("NVRTC") or found["CUDA back end"]
    return None if compiler["found"] else compiler["detail"]


REQUIRED = os.environ.get("TIERCEL_REQUIRE", "")
NEEDS = {"gpu": (why_no_gpu, ["gpu"]), "nvrtc": (why_no_nvrtc, ["cuda", "gpu"])}
"""By marker, what is missing, and the values of TIERCEL_REQUIRE under which that is a failure."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--shard", default="0/1", metavar="K/N", help="run every Nth of the chosen tests, from number K")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    first, step = map(int, config.getoption("shard").split("/"))
    items[:] = items[first::step]


def pytest_configure() -> None:
    if REQUIRED not in ("", "cuda", "gpu"):
        raise pytest.UsageError(f"TIERCEL_REQUIRE is cuda or gpu, not {REQUIRED!r}")


def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker, (why_not, required_by) in NEEDS.items():
        if item.get_closest_marker(marker) and (reason := why_not()):
            if REQUIRED in required_by:
                pytest.fail(f"TIERCEL_REQUIRE is {REQUIRED}, but {reason}", pytrace=False)
            pytest.skip(reason)


@pytest.fixture(params=[pytest.param("sm_90", marks=pytest.mark.nvrtc)])
def architecture(request: pytest.FixtureRequest) -> str:
    """One to compile for, with or without a GPU."""
    return str(request.param)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        if "TIERCEL_CACHE_DIR" not in os.environ:
            patch.setenv("TIERCEL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_plugins_left_behind() -> Iterator[None]:
    yield
    for plugin_id in tiercel.plugin.registered():
        if plugin_id.startswith("test::"):
            tiercel.plugin.unregister(plugin_id)
