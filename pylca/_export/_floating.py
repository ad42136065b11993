"""The export of a floating-point stream."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pylca._core.arrays import Array
from pylca._core.wrapper import unwrap
from pylca._export import _streams, _synthesis
from pylca._export._budget import Work, sampled, shortcuts
from pylca._export._literals import Tables, initializer, literal
from pylca._export._parts import Export
from pylca._lca.calls import simulate_batch
from pylca._stream.floating import Stream, at_rest
from pylca._stream.setup import StreamSetup
from pylca.activations import MCP, SCAD, ElasticNet, Garrote, Group, Hard, LogSum, Soft

# The struct of each activation in kernels/activation/builtins.hpp.
_STRUCTS = {
    Soft: "Soft",
    Group: "Soft",
    ElasticNet: "ElasticNet",
    SCAD: "Scad",
    MCP: "Mcp",
    Garrote: "Garrote",
    LogSum: "LogSum",
    Hard: "Hard",
}


def floating_export(
    stream: Stream, frames: ArrayLike | None, synthesis: ArrayLike | None
) -> Export:
    setup, dtype = unwrap(stream), stream.dtype
    setup.require_real("export_c")
    penalty, (length, atoms) = setup.problem.penalty, stream.shape
    struct = next((own for k, own in _STRUCTS.items() if isinstance(penalty.activation, k)), None)
    if struct is None:
        raise ValueError(
            f"{penalty.activation} is compiled for this machine, and cannot be exported"
        )
    parts, tables = setup.native.describe(), Tables()
    if frames is None:
        finite = penalty.weights[penalty.weights < np.inf]
        drive = 20 * (float(np.median(finite)) if finite.any() else 0) or 20
        frames = _streams.made_up(_atoms(stream, parts), drive)
    inputs, export = (
        _streams.checked_frames(stream, frames),
        Export(f"{stream.method} {dtype}", dtype),
    )
    sizes = _streams.sizes(stream, inputs)
    codes, starts, tolerances = _traced(setup, inputs)
    for key, array in {"frames": inputs, "expected": codes, "tolerances": tolerances}.items():
        export.vector.add(key, array)

    if stream.method == "euler":
        header, model_type, push = "stream/floating.hpp", "StreamModel", "push"
        model, memory_length = _euler_model(stream, parts, tables), 2 * atoms + length + 1
        export.macros["BUILTIN"] = struct
        # The kernel inhibits through Φ when that is cheaper than through the Gram rows.
        inhibition = min(atoms * atoms if len(parts["gram"]) else np.inf, 2 * atoms * length)
        export.operations = _streams.euler_operations(stream, inhibition, bool(setup.unsafe_step))
        export.work = _euler_work(stream, inputs, starts, parts, struct)
    else:
        header, model_type, push = "stream/implicit.hpp", "ImplicitModel", "push_implicit"
        model = _implicit_model(stream, parts, tables)
        memory_length = 2 * atoms + min(stream.shape) + length
        export.operations = _streams.implicit_operations(stream)
        export.work = work = _streams.implicit_work(stream, codes, setup.warm)
        with_right = work["dense product"] + work["active product"]
        work |= shortcuts((parts["left"], work["frame product"]), (parts["right"], with_right))
    if isinstance(penalty.activation, Group):
        export.work["grouped neuron step"] = stream.steps * atoms
        export.work["group step"] = stream.steps * (len(parts["starts"]) - 1)

    words = -(-parts["workspace"] // 8)
    export.state_bytes = 8 * (words - -memory_length * dtype.itemsize // 8)
    export.add(
        "floating",
        header,
        tables,
        model_type=model_type,
        model=initializer(model),
        push=push,
        memory_length=memory_length,
        words=words,
        **sizes,
    )
    if synthesis is not None:
        _synthesis.add_floating(export, _synthesis.synthesis_atoms(synthesis, atoms, dtype), codes)
    return export


def _atoms(stream: Stream, parts: dict[str, Any]) -> Array:
    """Φᵀ in the user's units."""
    if stream.method == "euler":
        return np.array(np.ldexp(parts["atoms"], sum(unwrap(stream).native.exponents), dtype=float))
    scaled = (parts["right"].astype(np.float64) * parts["singular"]) @ parts["left"]
    return np.array(scaled / parts["scales"][:, None])


def _groups(parts: dict[str, Any], tables: Tables) -> tuple[Any, ...]:
    names = [
        tables.add(f"k{key.title()}", parts.get(key)) for key in ("label", "starts", "members")
    ]
    return len(parts.get("starts", [0])) - 1, *names


def _euler_model(stream: Stream, parts: dict[str, Any], tables: Tables) -> dict[str, Any]:
    setup, dtype = unwrap(stream), stream.dtype
    schedules = {
        key: tables.rows(f"k{key.title()}", parts[key], parts[key].shape[1] > 1)
        for key in ("lam", "threshold")
        if parts.get(key) is not None
    }
    ridges = tables.add("kRidges", parts.get("ridges"), padded=True)
    family, parameter = f"Family({parts['family']})", literal(parts["parameter"], dtype)
    activation = family, parts["shape"], parameter, "nullptr", "nullptr"
    nonneg, groups = setup.problem.penalty.nonneg, _groups(parts, tables)
    return {
        "atoms": tables.rows("kAtoms", parts["atoms"], padded=True),
        "gram": tables.rows("kGram", parts["gram"], padded=True),
        "lam": schedules["lam"],
        "threshold": schedules.get("threshold", schedules["lam"]),
        "steps": stream.steps,
        **{key: literal(parts[key], dtype) for key in ("rate", "coupling", "longest")},
        "signal_exponent": setup.native.exponents[1],
        "exponent": setup.native.exponents[0],
        "warm": setup.warm,
        "may_blow_up": setup.unsafe_step is not None,
        "penalty": (activation, "nullptr", "nullptr", nonneg, False, 0, groups, ridges),
        "ridges": ridges,
    }


def _implicit_model(stream: Stream, parts: dict[str, Any], tables: Tables) -> dict[str, Any]:
    setup = unwrap(stream)
    return {
        **{key: tables.rows(f"k{key.title()}", parts[key], True) for key in ("left", "right")},
        **{
            key: tables.add(f"k{key.title()}", parts.get(key), padded=True)
            for key in ("singular", "scales", "lam", "ridges")
        },
        "groups": _groups(parts, tables),
        "steps": stream.steps,
        **{key: literal(parts[key], stream.dtype) for key in ("first_dt", "growth", "fall")},
        "nonneg": setup.problem.penalty.nonneg,
        "warm": setup.warm,
    }


def _traced(setup: StreamSetup, frames: Array) -> tuple[Array, Array, Array]:
    """For each frame: its codes, the states from which it starts, and how far its codes may differ
    between processors, which sum in other orders."""
    stream = at_rest(setup)
    codes, starts = np.zeros((2, len(frames), stream.shape[1]), stream.dtype)
    eps, carried, tolerances = float(np.finfo(stream.dtype).eps), 0.0, []
    for row, frame in enumerate(frames):
        starts[row] = stream.states * setup.warm
        largest = float(np.abs(stream.push(frame, codes[row])).max())
        # A warm stream keeps the rounding errors of its largest states.
        carried = max(carried * setup.warm, float(np.abs(stream.states).max()))
        tolerances.append(eps**0.5 * largest + 64 * eps * carried)
    return codes, starts, np.array(tolerances, stream.dtype)


def _euler_work(
    stream: Stream, frames: Array, starts: Array, parts: dict[str, Any], struct: str
) -> Work:
    setup, (length, atoms) = unwrap(stream), stream.shape
    history = simulate_batch(
        setup.problem,
        sampled(frames),
        setup.steps,
        setup.dt,
        setup.tau,
        lam_start=setup.lam_start,
        u0=sampled(starts),
        record="active",
        every=_streams.step_spacing(stream),
        progress=False,
    ).history
    # A step works with the neurons that were active before it.
    active = history["active"][:-1]
    through_gram = active * max(atoms - length, 1) <= atoms * length * (len(parts["gram"]) > 0)
    work = _streams.euler_work(stream, active, through_gram)
    with_atoms = sum(work[f"{own} product"] for own in ("drive", "residual", "correlation"))
    work |= shortcuts((parts["atoms"], with_atoms), (parts["gram"], work["Gram product"]))
    if struct != "Soft":
        # With few active neurons, only those are evaluated.
        evaluated = (stream.steps + 1) * np.where(8 * active <= atoms, active, atoms).mean()
        work["activation"] = evaluated
        if struct in ("Garrote", "LogSum"):
            work[f"{struct} activation"] = evaluated
    return work
