"""The commands and their arguments."""

import argparse
import re
from pathlib import Path
from typing import Any, NoReturn

from pylca import activations
from pylca._activation.base import Activation
from pylca._cli import _commands
from pylca._cli._encode import encode
from pylca._cli._inputs import KINDS
from pylca._cli._learn import learn
from pylca._core.config import __version__, show_config
from pylca._dictionary.convolution import PADDINGS

_ACTIVATIONS = {
    name.lower(): getattr(activations, name)
    for name in ("Soft", "ElasticNet", "SCAD", "MCP", "Garrote", "LogSum", "Hard")
}


def _number_or_file(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        if re.search(r"\.[a-z]", text, re.IGNORECASE):
            return text
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor {KINDS}") from None


_NUMBER_OR_FILE: dict[str, Any] = {"type": _number_or_file, "metavar": "NUMBER|FILE"}


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        given, rest = super().parse_known_args(args, namespace)
        # argparse has no group of which one or two are needed.
        if self.get_default("run") is encode:
            others = [name for name in ("k", "error") if getattr(given, name) is not None]
            if given.lam is None and not others:
                self.error("one of --lam, --k and --error is required")
            if given.lam is not None and others:
                self.error(f"--lam does not go with --{others[0]}")
        if self.get_default("run") is _commands.stream:
            self._check_tuning(given)
        return given, rest

    def _check_tuning(self, given: argparse.Namespace) -> None:
        if given.steps is not None:
            if given.tol is not None:
                self.error("--tol is for tuning, and does not go with --steps")
            return
        for name in "method", "dt", "dt_start", "lam_start", "cold":
            if getattr(given, name) is not None:
                self.error(f"--{name.replace('_', '-')} needs --steps, as tuning chooses it")
        if not (given.frames or given.quantize):
            self.error("tuning needs --frames or --quantize; or else give --steps")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pylca: {message}; see '{self.prog} --help'\n")


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="pylca", description="Sparse coding and Hopfield recall.")
    root.add_argument("--version", action="version", version=f"pylca {__version__}")
    commands = root.add_subparsers(dest="command", required=True)

    _encoding(_command(commands, encode))
    _learning(_command(commands, learn))

    retrieve = _command(commands, _commands.retrieve)
    _memory(retrieve)
    retrieve.add_argument("queries", help="(..., d)")
    _iteration(retrieve, "patterns")

    export = commands.add_parser("export", help="write a stream or a memory as firmware")
    models = export.add_subparsers(dest="model", required=True)
    stream, memory = _command(models, _commands.stream), _command(models, _commands.memory)
    _streaming(stream)
    _memory(memory)
    for model in stream, memory:
        model.add_argument("--name", default="pylca", help="begins the C names")
        _output(model, "a folder")

    demo = _command(commands, _commands.demo)
    demo.add_argument("image", nargs="?", type=Path, help="by default, matplotlib's photograph")
    demo.add_argument(
        "-o",
        "--output",
        type=Path,
        help="a new file for the figure; by default pylca-demo.png, numbered if that exists",
    )
    info = commands.add_parser("info", help="print the build and the instruction set in use")
    info.set_defaults(run=lambda _: show_config())
    return root


def _command(commands: Any, run: Any) -> argparse.ArgumentParser:
    """Adds a command, which takes its name and its help from the function that runs it."""
    summary = (run.__doc__ or "").partition("\n")[0]
    command: argparse.ArgumentParser = commands.add_parser(
        run.__name__,
        help=summary[:1].lower() + summary[1:-1],
        description=run.__doc__,
        epilog=None if run is _commands.demo else f"An array is read from {KINDS}.",
    )
    command.set_defaults(run=run)
    return command


def _encoding(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("dictionary", help="(M, N), one atom to a column; or filters, (K, C, *size)")
    add("signals", help="(..., M); with --frame (..., n); for filters (..., C, *shape)")
    lam = "the threshold, or a file of weights: (N,) for each atom, (B, 1) for each signal, (B, N)"
    add("--lam", help=lam, **_NUMBER_OR_FILE)
    add("-k", "--k", type=_positive, help="the most atoms for each signal, in place of --lam")
    add("--error", help="the largest norm of a residual, in place of --lam", **_NUMBER_OR_FILE)
    _coding(command, "soft, or hard with --k")
    add("--joint", action="store_true", help="the rows along the last batch axis share a support")
    add("--refit", action="store_true", help="least squares on the support found")
    _frames(command)
    add("--stride", type=int, help="of filters; by default 1")
    add("--padding", choices=PADDINGS, help="of filters; by default same")
    add(
        "--reconstruct",
        nargs="?",
        type=Path,
        const=True,
        metavar="FILE",
        help="write the signals that the codes stand for, to a .npy or .wav file; or else into the "
        "output, as reconstruction",
    )
    add("--gram-limit", type=_bytes, metavar="BYTES", help="for the Gram matrix, as in 0 or 2G")
    _iteration(command, "atoms")


def _learning(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("signals", nargs="+", help="(..., M); with --frame (..., n); for filters (B, C, *shape)")
    add("--atoms", type=_positive, required=True, help="how many atoms, or filters")
    sparsity = command.add_mutually_exclusive_group(required=True).add_argument
    sparsity("--lam", type=float, help="the threshold")
    sparsity("-k", "--k", type=_positive, help="the atoms in each code")
    _coding(command)
    add("--nonneg-atoms", action="store_true", help="keep the atoms' entries at 0 or above")
    _frames(command)
    add("--filter-shape", type=_sizes, metavar="SIZE", help="learn filters, as in 64 or 7x7")
    add("--stride", type=int, default=1, help="of filters; by default 1")
    add("--channels", type=_positive, help="of signals that lack an axis, for filters")
    add("--init", metavar="FILE", help="the dictionary to start from")
    add("--steps", type=int, help="mini-batches; by default until the objective stops falling")
    add("--batch-size", type=int, help="signals or pieces in a mini-batch")
    add("--seed", type=int, help="makes the run repeatable")
    _hardware(command)
    _output(command, "a .npy file")


def _streaming(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("dictionary", help="(M, N), one atom to a column")
    lam = "the threshold, or a file of one for each atom"
    add("--lam", required=True, help=lam, **_NUMBER_OR_FILE)
    _coding(command)
    typical = command.add_mutually_exclusive_group().add_argument
    typical("--frames", metavar="FRAMES", help="typical frames, (T, M), to tune and check it on")
    typical("--quantize", metavar="FRAMES", help="the same, and export it in 16-bit fixed point")
    add("--tol", type=float, help="the distance from solve's codes to tune for; by default 0.02")
    add("--synthesis", metavar="FILE", help="(L, N); adds the step from codes back to the signal")
    add = command.add_argument_group("in place of tuning").add_argument
    add("--steps", type=int, help="for each frame")
    add("--method", choices=["euler", "implicit"], help="by default euler")
    add("--dt", type=float, help="the size of a step; by default a safe one")
    add("--dt-start", type=float, help="an implicit dt falls from this in each frame")
    add("--lam-start", type=float, help="Euler's lambda falls from this in each frame")
    add("--cold", action="store_true", default=None, help="start each frame from rest")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(_positive, re.split("[x,]", text)))


def _bytes(text: str) -> int:
    if not (parts := re.fullmatch(r"(\d+(?:\.\d*)?(?:E\d\d?)?)(?:([KMGT])I?)?B?", text.upper())):
        raise argparse.ArgumentTypeError(f"must be a size such as 0, 512M or 2G, not {text!r}")
    return int(float(parts[1]) * 1024 ** " KMGT".index(parts[2] or " "))


def _activation(text: str) -> Activation:
    name, _, parameter = text.lower().partition(":")
    if name not in _ACTIVATIONS:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(_ACTIVATIONS)}, not {name!r}")
    try:
        chosen: Activation = _ACTIVATIONS[name](*([float(parameter)] if parameter else []))
    except TypeError:
        wanted = "takes no parameter" if parameter else f"needs a parameter, as in {name}:0.5"
        raise argparse.ArgumentTypeError(f"{name} {wanted}") from None
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return chosen


def _dtype(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--dtype", choices=["float32", "float64"], help="by default that of the first file"
    )


def _frames(command: argparse.ArgumentParser) -> None:
    command.add_argument("--frame", type=_positive, help="cut recordings into frames this long")
    command.add_argument("--hop", type=_positive, help="from frame to frame; by default --frame")


def _hardware(command: argparse.ArgumentParser) -> None:
    command.add_argument("--threads", type=int, help="by default, or with -1, OpenMP's number")
    command.add_argument("--device", help="cuda or cuda:1 for a GPU; by default cpu")


def _coding(command: argparse.ArgumentParser, usual: str = "soft") -> None:
    command.add_argument(
        "--activation",
        type=_activation,
        metavar="NAME[:PARAMETER]",
        help=f"{', '.join(_ACTIVATIONS)}; by default {usual}",
    )
    command.add_argument("--nonneg", action="store_true", help="allow no code below 0")
    _dtype(command)


def _memory(command: argparse.ArgumentParser) -> None:
    command.add_argument("patterns", help="(N, d), one pattern to a row")
    command.add_argument("--beta", type=float, required=True, help="the inverse temperature")
    command.add_argument("--alpha", type=float, default=1.0, help="1 (softmax), 1.5 or 2")
    command.add_argument("--similarity", choices=["dot", "cosine", "euclidean"], default="dot")
    _dtype(command)


def _iteration(command: argparse.ArgumentParser, items: str) -> None:
    command.add_argument("--mask", metavar="FILE", help="true where an entry was observed")
    command.add_argument(
        "--exclude",
        metavar="self|FILE",
        help=f"{items} to leave out, as flags or indices from 0; with self, the i-th for row i",
    )
    command.add_argument("--tol", type=float, help="when a row counts as converged")
    command.add_argument("--max-iter", type=int, help="the most iterations for each row")
    _hardware(command)
    _output(command, "a .npz file")


def _output(command: argparse.ArgumentParser, kind: str) -> None:
    command.add_argument("-o", "--output", type=Path, required=True, help=kind)
    command.add_argument("--overwrite", action="store_true", help="replace what is there")
