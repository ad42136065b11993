"""The export of a fixed-point stream."""

import textwrap
from dataclasses import replace
from string import Template
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from pylca._core.arrays import FLOAT32, FLOAT64, Array
from pylca._core.run_options import DEFAULT
from pylca._core.wrapper import unwrap
from pylca._export import _streams, _synthesis
from pylca._export._budget import Work, sampled
from pylca._export._literals import Tables, initializer
from pylca._export._parts import Export
from pylca._stream.fixed import FixedStream, at_rest, memory_of
from pylca._stream.tables import Tables as EulerTables

# The fields of the kernels' models, in order.
_EULER = (
    "atoms gram lam shifts steps drive leak inhibition fit slope relief knee code_shift "
    "output_shift frame_exponent code_exponent nonneg warm may_blow_up wide_states"
)
_IMPLICIT = (
    "left right singular gains thresholds slopes shifts steps growth fall left_shift right_shift "
    "gain_shift frame_exponent code_exponent nonneg warm"
)


def fixed_export(
    stream: FixedStream, frames: ArrayLike | None, synthesis: ArrayLike | None
) -> Export:
    model, tables, (length, atoms) = unwrap(stream), Tables(), stream.shape
    inputs, twin = _integer_frames(stream, frames), at_rest(stream)
    export, sizes = Export(f"{stream.method} fixed", FLOAT32), _streams.sizes(stream, inputs)
    codes, memory = twin.run_integers(inputs), memory_of(twin)
    states = memory["states"]
    for key, array in {"frames": inputs, "expected": codes, "last_states": states}.items():
        export.vector.add(key, array)

    if isinstance(model, EulerTables):
        header, model_type, push, keys = "stream/fixed.hpp", "FixedModel", "push_fixed", _EULER
        pointers = "state->states, &state->saturations, state->frame"
        inhibition = atoms * (atoms if len(model.gram) else 2 * length)
        export.operations = _streams.euler_operations(stream, inhibition, model.may_blow_up)
        export.work = _euler_work(stream, model, inputs)
    else:
        header, model_type = "stream/implicit_fixed.hpp", "FixedImplicitModel"
        push, keys = "push_implicit_fixed", _IMPLICIT
        pointers = "&state->saturations, state->states, state->codes, state->frame"
        export.operations = _streams.implicit_operations(stream)
        export.work = _streams.implicit_work(stream, codes, model.warm)

    members, words = [], -(-model.native().workspace_bytes // 8)
    export.state_bytes = 8 * (1 + words)
    for key, array in memory.items():
        if array.ndim:
            # Each array fills whole words, so the size of the state is the same on every target.
            size = array.nbytes + -array.nbytes % 8
            members.append(f"  {array.dtype}_t {key}[{size // array.itemsize}];")
            export.state_bytes += size
    export.add(
        "fixed",
        header,
        tables,
        model_type=model_type,
        model=initializer({key: _field(key, getattr(model, key), tables) for key in keys.split()}),
        push=push,
        members="\n".join(members),
        memory=pointers,
        words=words,
        frame_exponent=model.frame_exponent,
        code_exponents=_code_exponents(stream),
        states=len(states),
        saturations=twin.saturations,
        **sizes,
    )
    export.table_bytes += model.code_exponents.nbytes * np.ndim(stream.code_scale)
    if synthesis is not None:
        rows = _synthesis.synthesis_atoms(synthesis, atoms, FLOAT64)
        _synthesis.add_fixed(export, rows, codes, model.code_exponents)
    return export


def _integer_frames(stream: FixedStream, frames: ArrayLike | None) -> Array:
    if frames is None:
        frames = _streams.made_up(stream.weights.T.astype(np.float64), 1)
        # The last frame is loud enough to test saturation.
        frames *= np.c_[[1, 1, 2, 4]] * 2**13 * stream.frame_scale / np.abs(frames).max()
    with np.errstate(over="ignore"):
        scaled = np.rint(_streams.checked_frames(stream, frames) / stream.frame_scale)
    integers: Array = np.clip(scaled, 1 - 2**15, 2**15 - 1).astype(np.int16)
    return integers


def _field(key: str, value: Any, tables: Tables) -> Any:
    name = f"k{key.title()}"
    if isinstance(value, np.ndarray):
        return tables.rows(name, value) if value.ndim == 2 else tables.add(name, value)
    return "nullptr" if value is None else value


def _code_exponents(stream: FixedStream) -> Template:
    """The declaration of the codes' units, as a template."""
    exponents = unwrap(stream).code_exponents
    if not np.ndim(stream.code_scale):
        return Template(f"enum {{ ${{name}}_CODE_EXPONENT = {exponents[0]} }};")
    # There is no single exponent then, so a program that assumes one does not compile.
    listed = textwrap.fill(", ".join(map(str, exponents)), 96)
    return Template(f"static const int16_t ${{name}}_CODE_EXPONENTS[] = {{\n{listed}}};")


def _euler_work(stream: FixedStream, model: EulerTables, inputs: Array) -> Work:
    """The activity within a frame is found by taking its steps a few at a time."""
    whole, codes = model.native(), np.empty(stream.shape[1], stream.dtype)
    frames, starts = (inputs * stream.frame_scale).astype(stream.dtype), []
    for frame in frames:
        starts.append(cast(Array, whole.read_memory())[0] * model.warm)
        whole.push(frame, codes, DEFAULT)
    memories, done, active = sampled(np.array(starts)), 0, []
    for step in range(0, stream.steps, _streams.step_spacing(stream)):
        lam = model.lam[min(done, len(model.lam) - 1) :]
        few = replace(model, steps=step - done, lam=lam, warm=True, unsafe_step=None).native()
        for frame, memory in zip(sampled(frames), memories, strict=True):
            few.write_memory(memory)
            few.push(frame, codes, DEFAULT)
            memory[:] = cast(Array, few.read_memory())[0]
            active.append(np.count_nonzero(codes))
        done = step
    work = _streams.euler_work(stream, np.array(active), np.array(len(model.gram) > 0))
    if model.shifts is not None:
        work["shifted neuron step"] = stream.steps * stream.shape[1]
    if model.wide_states:
        work |= {f"wide {thing}": work[thing] for thing in ("neuron step", "active step")}
    if model.relief[0]:
        work["curved active step"] = work["active step"]
    return work
