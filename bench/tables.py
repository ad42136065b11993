"""Results as text: every time for the terminal, and a summary in Markdown for the docs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bench.records import Benchmark, Entry


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{scale * seconds:.3g}'):g} {unit}"


def _cost(benchmark: Benchmark, entry: Entry) -> str:
    if benchmark.counted:
        return f"{float(f'{entry.seconds:.3g}'):,.0f} instructions"
    if benchmark.memory:
        return f"{float(f'{entry.seconds / 1e6:.3g}'):,g} MB"
    return duration(entry.seconds)


def lines(benchmarks: dict[str, Benchmark]) -> Iterator[str]:
    for name, benchmark in benchmarks.items():
        ratio = (
            f"{benchmark.shown(benchmark.ratio)} for {benchmark.shown(benchmark.target)}, "
            if benchmark.ratio
            else ""
        )
        yield f"{name}: {ratio}{benchmark.verdict()}"
        for entry in benchmark.entries:
            ratio = f"{entry.seconds / benchmark.ours.seconds:8.2f}×" if benchmark.ours else ""
            error = "" if entry.error is None else f"  {benchmark.measure} {entry.error:.4g}"
            time = f"{_cost(benchmark, entry):>9}/{benchmark.unit:<12}"
            yield f"    {entry.implementation:<28}{time}{ratio}{error}"


def grid(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _row(name: str, benchmark: Benchmark) -> list[str]:
    ours, baseline = benchmark.ours, benchmark.baseline
    return [
        name,
        f"{_cost(benchmark, ours)} a {benchmark.unit}" if ours else "",
        f"{ours.iterations:.3g}" if ours and ours.iterations else "",
        baseline.implementation if baseline else "",
        benchmark.shown(benchmark.ratio) if benchmark.ratio else "",
        benchmark.shown(benchmark.target) if benchmark.entries else "",
        benchmark.verdict(),
    ]


def _cell(name: str, value: Any) -> str:
    if name.endswith("seconds"):
        return duration(value)
    return f"{value:,}" if isinstance(value, int) else str(value)


def page(results: dict[str, Any]) -> str:
    setting = ", ".join(f"{name} {value}" for name, value in results["setting"].items())
    header = "Call and workload", "pylca", "Iterations", "Fastest peer, or limit", "Ratio", "Target"
    benchmarks = (
        _row(name, Benchmark.loaded(benchmark)) for name, benchmark in results["benchmarks"].items()
    )
    parts = [
        f"# Measured figures\n\nWritten by `python -m bench run` with {setting}.\n",
        f"## Speed\n\n{grid([*header, ''], benchmarks)}",
        "## Share of the machine\n\n![Calls beside the measured limits](machine.png)\n",
        "## Convergence\n\n![Gap or energy against iterations and time](convergence.png)\n",
        "## Scaling\n\n![Time against size](scaling.png)\n",
    ]
    for title, rows in results["scaling"].items():
        if isinstance(rows, str):
            parts.append(f"{title}: {rows} missing.\n")
            continue
        cells = ([_cell(*item) for item in row.items()] for row in rows)
        parts.append(f"{title}:\n\n{grid([n.removesuffix(' seconds') for n in rows[0]], cells)}")
    return "\n".join(parts)
