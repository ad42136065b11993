"""The command line."""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

from pylca._config import __version__


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="pylca", description="Sparse coding and Hopfield recall.")
    parser.add_argument("--version", action="version", version=f"pylca {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser(
        "demo",
        help="denoise a photograph and recall its damaged tiles",
        description="Denoise a photograph by sparse coding of all its patches, recall its damaged "
        "tiles from a Hopfield memory, and save a figure.",
    )
    demo.add_argument("image", nargs="?", type=Path, help="by default, matplotlib's photograph")
    demo.add_argument(
        "-o",
        "--output",
        type=Path,
        help="a new file for the figure; by default pylca-demo.png, numbered if that exists",
    )
    arguments = parser.parse_args(argv)
    try:
        from pylca import _demo

        _demo.run(arguments.image, arguments.output or _unused_name())
    except ModuleNotFoundError as error:
        parser.exit(1, f"pylca: the demo needs {error.name}, which the 'plot' extra installs\n")
    except (OSError, ValueError) as error:
        parser.exit(1, f"pylca: {error}\n")


def _unused_name() -> Path:
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(
        path for suffix in suffixes if not (path := Path(f"pylca-demo{suffix}.png")).exists()
    )
