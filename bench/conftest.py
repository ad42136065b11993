"""Times each contender with pytest-benchmark, and prints the ratios at the end."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from bench import table, workloads
from pylca import _native
from pylca._arrays import FLOAT32, DType

THREADS = 2
_RACES: dict[str, table.Race] = {}
_WARM: set[tuple[str, str]] = set()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--dtype", default="float32", choices=["float32", "float64"])
    parser.addoption("--tiny", action="store_true", help="check that it runs; times mean nothing")
    parser.addoption("--passes", type=int, default=3, help="how often to run everything")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # A shared machine changes speed for seconds at a time, so each contender gets several turns.
    passes = 1 if metafunc.config.option.tiny else metafunc.config.option.passes
    metafunc.fixturenames.append("turn")
    metafunc.parametrize("turn", range(passes))


def pytest_collection_modifyitems(items: list[Any]) -> None:
    items.sort(key=lambda item: item.callspec.params["turn"])


def pytest_configure(config: pytest.Config) -> None:
    # The table below replaces pytest-benchmark's own, unless that is asked for with -v.
    config.option.benchmark_quiet = config.option.verbose <= 0


@dataclass(frozen=True)
class Bench:
    config: pytest.Config
    benchmark: Any
    dtype: DType
    tiny: bool

    def size(self, full: int) -> int:
        return max(full // 32, 1) if self.tiny else full

    def lasso(self, name: str, signals: int) -> workloads.Lasso:
        cache = self.config.cache.mkdir("dictionaries")
        return workloads.lasso(name, self.size(signals), self.dtype, cache, self.size(100))

    def time(
        self,
        race: str,
        contender: str,
        call: Callable[[], Any],
        *,
        per: tuple[float, str],
        target: float,
        accuracy: tuple[str, Callable[[Any], float]] | None,
        also: Sequence[tuple[str, float]] = (),
    ) -> float | None:
        """Enters a contender in a race; returns its error. `per` divides the time of one call.

        `also` lists other races, with their targets, in which the same time counts.
        """
        # The threads of the previous contender's BLAS or OpenMP are still spinning.
        time.sleep(0 if self.tiny else 0.3)
        # The first call warms the caches and may compile, so a slow one is measured again.
        for _ in range(1 if self.tiny else 2):
            start = time.perf_counter()
            answer = call()
            if (once := time.perf_counter() - start) < 0.1 or (race, contender) in _WARM:
                break
        _WARM.add((race, contender))
        rounds = 1 if self.tiny else int(np.clip(0.6 / once, 1, 1000))
        self.benchmark.group = race
        self.benchmark.pedantic(call, rounds=rounds)
        error = accuracy[1](answer) if accuracy else None
        self.benchmark.extra_info["error"] = error
        entry = table.Entry(contender, self.benchmark.stats["min"] / per[0], error)
        for name, goal in (race, target), *also:
            goal *= 1 if self.dtype == FLOAT32 else 2 / 3
            _RACES.setdefault(
                name, table.Race(per[1], accuracy[0] if accuracy else "", goal)
            ).enter(entry)
        return error


@pytest.fixture
def bench(request: pytest.FixtureRequest, benchmark: Any) -> Iterator[Bench]:
    config = request.config
    torch.set_num_threads(THREADS)
    with threadpool_limits(THREADS):
        yield Bench(config, benchmark, np.dtype(config.option.dtype), config.option.tiny)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    setting = f"{config.option.dtype}, {THREADS} threads, {_native.instruction_set()}"
    terminalreporter.section(f"best times and ratios: {setting}")
    for line in table.lines(_RACES):
        terminalreporter.write_line(line)
