"""`simulate` on tensors. Use it inside `device.running`.

A run goes in stretches of steps. Before each, the activity so far picks the method:

gpu-gram-rows
    One kernel takes all the steps of a stretch, on a matrix with few active neurons.
gpu-sparse-convolution
    Φa adds only the active filters.
gpu-products
    PyTorch computes Φa.

With the last two, one kernel finishes each step. On a convolution it also computes Φᵀr.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from pylca import _native
from pylca._core import device, methods, tuning
from pylca._dictionary.tensors import TensorFilters
from pylca._lca.gpu import euler_kernels
from pylca._lca.gpu.dictionary import DeviceDictionary
from pylca._lca.gpu.piecewise_linear import breakpoints
from pylca._lca.gpu.sparse_convolution import sparse_convolution
from pylca._lca.gpu.transfer import flat, shaped
from pylca.activations import Activation

GRAM_ROWS, SPARSE, PRODUCTS = methods.NAMES["simulate"][-3:]
# Steps within the safe rate never raise the objective, so a rise by this factor means divergence.
_BLOWN_UP = 2.0**13
# In so few steps, the rounding of uncompensated states cannot add up to much.
_SHORT_RUN = 256


def has_kernel(activation: Activation, rate: float) -> bool:
    """Only the CPU engine rescales a Φ so large that its steps are below 2⁻⁶⁰."""
    return breakpoints(activation) is not None and 2.0**-60 <= rate <= 2.0**60


def pieces(Phi: DeviceDictionary, count: int) -> list[slice]:
    """Pieces of a batch whose runs fit, with the float64 copies that `Euler.fit` makes."""
    (length, atoms), size = Phi.shape, Phi.itemsize
    if tables := sparse_convolution(Phi):
        length += tables.line_count * tables.line_length
    return device.pieces(count, (8 * size + 48) * atoms + (4 * size + 24) * length, Phi.device)


class Euler:
    """A run of `steps` steps at dt/τ = `rate`, for which `has_kernel` holds.

    `signals` is (B, *signal_shape) with B > 0, and `mask` broadcasts against it. `lam`,
    `lam_start`, `u0` and `ridges` (an elastic net's l2) broadcast against the codes.
    """

    def __init__(
        self,
        Phi: DeviceDictionary,
        signals: Tensor,
        lam: Tensor,
        activation: Activation,
        nonneg: bool,
        steps: int,
        rate: float,
        *,
        u0: Tensor | None = None,
        ridges: Tensor | None = None,
        lam_start: Tensor | None = None,
        mask: Tensor | None = None,
        tol: float | None = None,
    ) -> None:
        count, atoms, shape = len(signals), Phi.shape[1], breakpoints(activation)
        assert shape is not None
        self._Phi, self._tables, self._mask = Phi, sparse_convolution(Phi), mask
        self._signals = signals if mask is None else torch.where(mask, signals, 0)
        self._steps, self._tol, self._breakpoints, self._nonneg = steps, tol, shape, nonneg
        self._rate = signals.new_full((1,), rate)
        self._bend = signals.new_tensor(shape) if shape.slope else None
        self._lam, self._ridges = lam, ridges
        self._final_weights = self._first_weights = _Weights.of(Phi, lam, None, ridges)
        self._falling_steps = 0 if lam_start is None else steps // 2
        if lam_start is not None and self._falling_steps:
            first, falls = _fall(lam_start.double(), lam.double(), self._falling_steps)
            self._first_weights = _Weights.of(Phi, first, falls, ridges)

        self.step, self.has_settled = 0, False  # the latter once all signals have met `tol`
        self.taken = signals.new_zeros(count, dtype=torch.int64)
        self.methods: set[str] = set()
        self._method, self._stretch_end, self._active = PRODUCTS, 0, 0.0
        self._settled = signals.new_full((count,), math.inf, dtype=torch.float64)
        self._states, self._codes = signals.new_zeros(count, atoms), signals.new_zeros(count, atoms)
        # They would add half to the memory traffic of a convolution's step.
        short = isinstance(Phi.Phi, TensorFilters) and steps <= _SHORT_RUN and tol is None
        self._lows = None if short else torch.zeros_like(self._states)
        self.states, self.codes = shaped(Phi, self._states), shaped(Phi, self._codes)
        self._u0, self._first_codes = u0, None
        if u0 is not None:
            self.states.copy_(u0)
            self._step_tiles(0)
            self._first_codes = self.codes.clone()

    def advance(self, stop: int, show: Callable[[int], object] = lambda step: None) -> None:
        """Goes on to this step, and tells `show` of some on the way. Stops change no result."""
        while self.step < stop and not self.has_settled:
            if self.step == self._stretch_end:
                self._plan()
            last = min(self._stretch_end, stop)
            self._gram_steps(last) if self._method == GRAM_ROWS else self._single_steps(last)
            self.methods.add(self._method)
            self.step = last
            if last == self._falling_steps:
                self._step_tiles(last)  # the codes at exactly the final λ
            self.has_settled = self._tol is not None and bool(self._settled.isfinite().all())
            show(last)

    def residual(self) -> Tensor:
        """max|τu̇| / max|Φᵀy| for each signal, in float64."""
        now = self._residual(self._correlations(self._Phi.Phi.forward(self.codes)))
        return torch.where(self._settled.isfinite(), self._settled, now)

    def fit(self) -> tuple[Tensor, Tensor]:
        """The objective at the final λ, and ‖y − Φa‖, for each signal in float64."""
        return self._fit(self.codes)

    def outcomes(self, objective: Tensor) -> Tensor:
        """The engine's outcome for each signal, given the last objective, and apart from `tol`."""
        first = self._signals.flatten(1).double().square().sum(1) / 2
        if self._first_codes is not None:
            first = first.maximum(self._fit(self._first_codes)[0])
        outcomes = torch.full_like(self.taken, _native.CONVERGED)
        outcomes.masked_fill_(objective > _BLOWN_UP * first, _native.DIVERGED)
        return outcomes.masked_fill_(~self._states.isfinite().all(1), _native.OVERFLOWED)

    def _plan(self) -> None:
        """Sets the method and the end of the next stretch."""
        Phi, (count, atoms), size = self._Phi, self._states.shape, self._Phi.itemsize
        # This waits for the GPU, so Ctrl-C never has a long queue ahead of it.
        self._active = float(torch.linalg.vector_norm(self._codes, 0)) / count
        taps = Phi.Phi.weight.numel() / Phi.code_shape[0]
        # A step through Φ takes two products, and passes over the neurons about eight times.
        each = size * (taps / 2 / tuning.GPU_PRODUCT_RATE + 8 / tuning.GPU_MEMORY_RATE)
        seconds = tuning.GPU_STEP_SECONDS + count * atoms * each
        self._method, most = PRODUCTS, math.ceil(tuning.GPU_QUEUED_SECONDS / seconds)
        if self._tables:
            if self._tables.is_worth_using and self._active <= tuning.GPU_SPARSE_MAX_SHARE * atoms:
                self._method = SPARSE
        elif atoms <= tuning.GPU_GRAM_ROWS_MAX_ATOMS:
            rows = self._active * atoms * size
            rate = tuning.GPU_L1_RATE if rows <= tuning.GPU_L1_BYTES else tuning.GPU_L2_RATE
            turns = math.ceil(count / _processors(Phi.device))
            if turns * rows / rate <= seconds and self._gram is not None:
                self._method, most = GRAM_ROWS, tuning.GPU_LONGEST_STRETCH
        # The activity changes fastest at the start.
        length = min(max(self.step, tuning.GPU_FIRST_STRETCH), most, tuning.GPU_LONGEST_STRETCH)
        end = self._falling_steps if self.step < self._falling_steps else self._steps
        self._stretch_end = min(self.step + length, end)

    def _gram_steps(self, last: int) -> None:
        (count, atoms), size = self._states.shape, self._Phi.itemsize
        processors = _processors(self._Phi.device)
        # A signal reads the same rows at step after step. They stay in a processor's L1 cache if
        # few enough signals share it.
        sharing = int(tuning.GPU_L1_BYTES // max(self._active * atoms * size, 1))
        crowded = atoms * atoms * size > tuning.GPU_L1_BYTES and sharing
        programs = min(count, processors * max(sharing, 2)) if crowded else count
        block = max(triton.next_power_of_2(atoms), 128)
        lists = [self._states.new_empty(programs, block, dtype=t) for t in (torch.int32, None)]
        peaks = tol = None
        if self._stops:
            peaks, tol = self._peaks, self._peaks.new_full((1,), self._tol or 0)
        # The activity may explode, so a launch also ends once a signal has read so many rows.
        rows = tuning.GPU_QUEUED_SECONDS * tuning.GPU_L2_RATE / (block * size)
        budget = math.ceil(rows / max(count / processors, 8))
        while True:
            euler_kernels.gram_steps[programs,](
                *self._shared_arguments(), self._gram, self._drives, peaks, tol,
                self.taken, *lists, count, atoms, last, budget,
                NONNEG=self._nonneg, ATOMS=block, ROWS=16 // size, num_warps=max(block // 256, 1),
            )  # fmt: skip
            if (self._settled.isfinite() | (self.taken == last)).all():
                return

    def _single_steps(self, last: int) -> None:
        Phi, tables, tol = self._Phi.Phi, self._tables, self._tol if self._stops else None
        for step in range(self.step + 1, last + 1):
            if tables and self._method == SPARSE:
                fitted = tables.forward(self._codes)
            else:
                fitted = Phi.forward(self.codes)
            if tables and tol is None and self._Phi.dtype == torch.float32:
                self._step_tiles(step, padded=tables.padded(self._errors(fitted)))
                continue
            correlations = self._correlations(fitted)
            if tol is not None:
                now = self._residual(correlations)
                met = (now <= tol) & self._settled.isinf()
                self._settled = torch.where(met, now, self._settled)
                self.taken += self._settled.isinf()
            self._step_tiles(step, correlations)
        if tol is None:
            self.taken.fill_(last)

    def _step_tiles(
        self, step: int, correlations: Tensor | None = None, padded: Tensor | None = None
    ) -> None:
        """Takes the step that ends at `step`, or with neither tensor only sets the codes there."""
        filters, positions = self._Phi.code_shape[0], math.prod(self._Phi.code_shape[1:])
        across = min(max(triton.next_power_of_2(filters), 16), 64 if self._tables else 1024)
        down = 1024 // across
        fused: tuple[Any, ...] = None, 0, None, None, None, 0
        if padded is not None and (own := self._tables):
            down = 64
            fused = padded, padded[0].numel(), own.corners, own.taps, own.table, len(own.taps)
        tiles = len(self._states) * triton.cdiv(positions, down) * triton.cdiv(filters, across)
        euler_kernels.step_tiles[tiles,](
            *self._shared_arguments(), self._weights.position_stride, positions, filters,
            step, correlations, *fused, NONNEG=self._nonneg, POSITIONS=down, FILTERS=across,
        )  # fmt: skip

    def _shared_arguments(self) -> tuple[Any, ...]:
        lams, falls, ridges, signal_stride, _ = self._weights
        return (
            self._states, self._lows, self._codes, lams, falls, ridges, self._bend, self._rate,
            self._settled if self._stops else None, signal_stride,
        )  # fmt: skip

    @property
    def _weights(self) -> "_Weights":
        return self._first_weights if self.step < self._falling_steps else self._final_weights

    @property
    def _stops(self) -> bool:
        """Whether a signal that meets `tol` stops now. None does while λ falls."""
        return self._tol is not None and self.step >= self._falling_steps

    @cached_property
    def _gram(self) -> Tensor | None:
        saved = 2 * self._steps * self._states.numel()
        return self._Phi.gram(saved) if self._mask is None else None

    @cached_property
    def _drives(self) -> Tensor:
        return flat(self._Phi.Phi.adjoint(self._signals)).contiguous()

    @cached_property
    def _peaks(self) -> Tensor:
        """The size of τu̇ that counts as a residual of 1."""
        peaks = _largest(self._drives)
        if self._u0 is not None:
            peaks = torch.where(peaks > 0, peaks, _largest(self._u0.expand_as(self.states)))
        return torch.where(peaks > 0, peaks, 1)

    def _errors(self, fitted: Tensor) -> Tensor:
        errors = self._signals - fitted
        return errors if self._mask is None else errors.mul_(self._mask)

    def _correlations(self, fitted: Tensor) -> Tensor:
        return flat(self._Phi.Phi.adjoint(self._errors(fitted))).contiguous()

    def _residual(self, correlations: Tensor) -> Tensor:
        return _largest((self._codes - self._states).add_(correlations)) / self._peaks

    def _fit(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        wide, codes = self._Phi.wide, codes.double()
        errors = torch.linalg.vector_norm(self._errors(wide.forward(codes)).flatten(1), dim=1)
        costs = flat(self._breakpoints.cost(codes, self._lam, self._ridges)).sum(1)
        return errors.square() / 2 + costs, errors


class _Weights(NamedTuple):
    """The penalty as the kernels take it."""

    lams: Tensor
    falls: Tensor | None
    ridges: Tensor | None
    signal_stride: int
    position_stride: int

    @staticmethod
    def of(Phi: DeviceDictionary, *given: Tensor | None) -> "_Weights":
        """They are repeated for each signal or each position only if one of them varies so."""
        filters, *positions = Phi.code_shape
        shapes = [own.shape for own in given if own is not None]
        count, _, *places = np.broadcast_shapes((1, filters, *[1] * len(positions)), *shapes)
        varies = math.prod(places) > 1
        shape = count, filters, *(positions if varies else places)
        lams, falls, ridges = (
            None if own is None else flat(own.to(Phi.dtype).expand(shape)).contiguous()
            for own in given
        )
        assert lams is not None
        return _Weights(lams, falls, ridges, lams.shape[1] if count > 1 else 0, filters * varies)


def _fall(lam_start: Tensor, lam: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """The first λ, and log₂ of its factor at each step. An infinite λ does not fall."""
    first = torch.where(lam_start.maximum(lam) < math.inf, lam_start, lam)
    falls = torch.where((first > 0) & (first != lam), (lam / first).log2() / steps, 0)
    return first, falls.clamp(min=-2000)  # a fall to 0, in which 0·∞ must not arise at step 0


def _largest(values: Tensor) -> Tensor:
    largest: Tensor = torch.linalg.vector_norm(values.flatten(1), math.inf, dim=1)
    return largest.double()


def _processors(gpu: torch.device) -> int:
    return torch.cuda.get_device_properties(gpu).multi_processor_count if gpu.type == "cuda" else 1
