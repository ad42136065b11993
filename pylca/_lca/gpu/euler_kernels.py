"""Forward Euler steps of the LCA (Rozell, Johnson, Baraniuk and Olshausen, 2008), in Triton:

    u ← u + (dt/τ)·(Φᵀ(y − Φa) − (u − a)),   a = T(u).

States and codes are contiguous, (signals, positions, filters), where a matrix has one position.
Offsets within a signal have 32 bits, and all others 64. A pointer that is None switches its feature
off at compile time. No sum depends on the order in which programs run.

Both kernels take these arguments:

lams, falls, ridges
    λ, log₂ of the factor by which it falls at each step, and the elastic net's l2. They share
    their strides between signals and between positions, either of which may be 0.
bend, rate
    The activation's breakpoints, and dt/τ. Scalar arguments would be rounded to float32.
lows
    What rounding has removed from the states (compensated summation; Kahan, 1965). Long atoms need
    a tiny dt, and one float would lose the increments.
settled
    The residual with which each signal met `tol`, or else inf. Such a signal is left as it is.
"""

import triton
import triton.language as tl

from pylca._lca.gpu.piecewise_linear import activate


@triton.jit
def _fallen(lam: tl.tensor, fall: tl.tensor, step: tl.tensor) -> tl.tensor:
    if fall is not None:
        lam = lam * tl.exp2(fall * step)
    return lam


@triton.jit
def _add(state: tl.tensor, low: tl.tensor, increment: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    carried = increment + low
    total = state + carried
    return total, carried - (total - state)


@triton.jit(do_not_specialize=["signals", "last", "budget"])
def gram_steps(
    states: tl.tensor, lows: tl.tensor, codes: tl.tensor, lams: tl.tensor, falls: tl.tensor,
    ridges: tl.tensor, bend: tl.tensor, rate: tl.tensor, settled: tl.tensor,
    signal_stride: tl.tensor, gram: tl.tensor, drives: tl.tensor, peaks: tl.tensor, tol: tl.tensor,
    taken: tl.tensor, listed_atoms: tl.tensor, listed_codes: tl.tensor, signals: tl.tensor,
    atoms: tl.tensor, last: tl.tensor, budget: tl.tensor, NONNEG: tl.constexpr, ATOMS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Keeps one signal at a time in registers, and subtracts the Gram rows of its active neurons.

    A signal goes from the step in `taken` to `last`, unless it first reads `budget` rows, or stops
    because max|τu̇| over its entry of `peaks` is at most `tol`. Each program has a row of
    `listed_atoms` and `listed_codes` as scratch.
    """
    neurons = tl.arange(0, ATOMS)
    real = neurons < atoms
    program = tl.program_id(0).to(tl.int64)
    listed_atoms += program * ATOMS
    listed_codes += program * ATOMS
    step_size = tl.load(rate)
    for signal in range(program, signals, tl.num_programs(0)):
        own, weights = signal * atoms + neurons, signal * signal_stride + neurons
        state, low = tl.load(states + own, real, 0.0), tl.load(lows + own, real, 0.0)
        drive, lam = tl.load(drives + own, real, 0.0), tl.load(lams + weights, real, 0.0)
        fall = None if falls is None else tl.load(falls + weights, real, 0.0)
        ridge = None if ridges is None else tl.load(ridges + weights, real, 0.0)
        step, read = tl.load(taken + signal), 0
        if settled is not None:
            read = tl.where(tl.load(settled + signal) == float("inf"), 0, budget)
        code, leak = activate(state, low, _fallen(lam, fall, step), ridge, bend, NONNEG)

        # A flag that only the condition reads would crash Triton 3.7, so `read` stands in for one.
        while step < last and read < budget:
            active = (code != 0).to(tl.int32)
            count, rank = tl.sum(active), tl.cumsum(active, 0)
            # Alternate steps read the rows in opposite orders, to begin with those still in cache.
            slots = tl.where(step % 2 == 0, rank - 1, count - rank)
            tl.store(listed_atoms + slots, neurons, active != 0)
            tl.store(listed_codes + slots, code, active != 0)
            tl.debug_barrier()  # other threads read the list

            velocity = drive - leak
            for first in range(0, count, ROWS):
                for row in tl.static_range(ROWS):
                    listed = first + row < count
                    atom = tl.load(listed_atoms + first + row, listed, 0)
                    overlaps = tl.load(gram + atom * atoms + neurons, real & listed, 0.0)
                    velocity -= tl.load(listed_codes + first + row, listed, 0.0) * overlaps
            tl.debug_barrier()  # the next step overwrites it

            moving = True
            if settled is not None:
                residual = tl.max(tl.abs(velocity)).to(tl.float64) / tl.load(peaks + signal)
                tl.store(settled + signal, residual, residual <= tl.load(tol))
                moving = not residual <= tl.load(tol)
                read = tl.where(moving, read, budget)
            if moving:
                state, low = _add(state, low, step_size * velocity)
                step += 1
            code, leak = activate(state, low, _fallen(lam, fall, step), ridge, bend, NONNEG)
            read += count + ROWS

        tl.store(states + own, state, real)
        tl.store(lows + own, low, real)
        tl.store(codes + own, code, real)
        tl.store(taken + signal, step)


@triton.jit
def _correlate(
    padded: tl.tensor, corners: tl.tensor, taps: tl.tensor, table: tl.tensor, length: tl.tensor,
    places: tl.tensor, filters: tl.tensor, placed: tl.tensor, real: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Φᵀr on a tile, as the product of the windows of one padded signal with the filters."""
    windows = padded + tl.load(corners + places, placed, 0)[:, None]
    some = tl.arange(0, 16)
    total = tl.zeros((places.shape[0], filters.shape[0]), tl.float32)
    for first in range(0, length, 16):
        entries = tl.load(windows + tl.load(taps + first + some)[None, :])
        weights = tl.load(table + filters[None, :] * length + first + some[:, None], real, 0.0)
        # Three TF32 products are about as exact as one in float32 (Ootomo and Yokota, 2022).
        total = tl.dot(entries, weights, total, input_precision="tf32x3")
    return total


@triton.jit(do_not_specialize=["position_count", "padded_size", "step"])
def step_tiles(
    states: tl.tensor, lows: tl.tensor, codes: tl.tensor, lams: tl.tensor, falls: tl.tensor,
    ridges: tl.tensor, bend: tl.tensor, rate: tl.tensor, settled: tl.tensor,
    signal_stride: tl.tensor, position_stride: tl.tensor, position_count: tl.tensor,
    filter_count: tl.tensor, step: tl.tensor, correlations: tl.tensor, padded: tl.tensor,
    padded_size: tl.tensor, corners: tl.tensor, taps: tl.tensor, table: tl.tensor,
    length: tl.tensor, NONNEG: tl.constexpr, POSITIONS: tl.constexpr, FILTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Takes a tile of neurons from `step` − 1 to `step` in one pass, and writes their codes.

    Φᵀ(y − Φa) is either given as `correlations`, or computed from the `padded` residuals and the
    tables of a `SparseConvolution`. With neither, the states stay as they are.
    """
    across, down = tl.cdiv(filter_count, FILTERS), tl.cdiv(position_count, POSITIONS)
    program = tl.program_id(0)
    signal = (program // (across * down)).to(tl.int64)
    places = program // across % down * POSITIONS + tl.arange(0, POSITIONS)
    filters = program % across * FILTERS + tl.arange(0, FILTERS)
    placed, real = places < position_count, filters[None, :] < filter_count
    wanted = placed[:, None] & real
    if settled is not None:
        wanted &= tl.load(settled + signal + 0 * filters[None, :]) == float("inf")
    start, own = signal * position_count * filter_count, places[:, None] * filter_count + filters

    if padded is not None:
        padded += signal * padded_size
        pull = _correlate(padded, corners, taps, table, length, places, filters, placed, real)
    elif correlations is not None:
        pull = tl.load(correlations + start + own, wanted)

    weights = signal * signal_stride + (places[:, None] * position_stride + filters)
    lam = tl.load(lams + weights, wanted)
    fall = None if falls is None else tl.load(falls + weights, wanted)
    ridge = None if ridges is None else tl.load(ridges + weights, wanted)
    state = tl.load(states + start + own, wanted)
    low = 0.0 if lows is None else tl.load(lows + start + own, wanted)
    if padded is not None or correlations is not None:
        _, leak = activate(state, low, _fallen(lam, fall, step - 1), ridge, bend, NONNEG)
        state, lost = _add(state, low, tl.load(rate) * (pull - leak))
        tl.store(states + start + own, state, wanted)
        if lows is not None:
            low = lost
            tl.store(lows + start + own, low, wanted)
    code, _ = activate(state, low, _fallen(lam, fall, step), ridge, bend, NONNEG)
    tl.store(codes + start + own, code, wanted)
