"""Every threshold by which the Python layer picks a route. They change the time, not the answer.

Read them as `tuning.NAME` at the time of the call, so that a test can patch them here. The
thresholds of the C++ planners are in csrc/kernels/core/tuning/.
"""

# ---- Storing a dictionary or a set of patterns ----

# An array of at most this many bytes stays in the processor's cache and is cheap to copy. It is
# therefore packed for the kernels even when the caller allows us to borrow it.
SMALL_BYTES = 1 << 23

# A complex Φ without a Gram matrix is stored as its two parts if its real form, which is twice
# their size, would take more bytes than this. A smaller one is in cache, and needs no working sets.
COMPLEX_PARTS_MIN_BYTES = 1 << 20

# For complex signals, a real Φ with a Gram matrix and at most this many atoms gets a complex copy
# with a Gram matrix of its own, which is four times as large.
COMPLEX_COPY_MAX_ATOMS = 1024

# A Hopfield memory is built again once this share of its rows are removed or out of order. That
# bounds what calls waste on them, and costs about eight copied rows for each. Borrowed patterns
# may not fit in memory, so they wait longer.
MOST_DISORDER, MOST_BORROWED_DISORDER = 1 / 8, 1 / 2

# The default of `gram_limit`: the most bytes to spend on the Gram matrix ΦᵀΦ.
GRAM_LIMIT = 1 << 28

# By default, a network of this many atoms defers its Gram matrix until a call needs it. At
# 768 × 4,096 the matrix took as long as 190 solves of one signal without it.
DEFERRED_GRAM_MIN_ATOMS = 2048
# A path uses it if it is expected to repay this share alone. The guess is made for sparse
# codes, and denser ones save several times as much.
DEFERRED_GRAM_SHARE = 0.25

# ---- Reducing a tall dictionary to a square one ----

# A Φ is reduced as it is prepared if it has this many rows for each atom, and this many entries. A
# smaller one stays in cache, where its products cost less than the square problem's own overhead.
REDUCTION_MIN_RATIO = 32
REDUCTION_MIN_ENTRIES = 1 << 16

# The reduction works in float64, at under half the speed of float32. With more atoms than this, the
# passes over the active atoms that it saves repay that only for dense codes, or along a path.
REDUCTION_MAX_ATOMS = 100

# The extension reduces a Φ of this shape for a path with a λ for every so many atoms: see
# kPathEntryCost and kMostReducedAtoms in csrc/kernels/core/tuning/dictionary.hpp.
PATH_REDUCTION_MIN_RATIO = 10
PATH_REDUCTION_MAX_ATOMS = 1024
ATOMS_PER_LAM_FOR_PATH_REDUCTION = 10

# ---- Preparing Φ for one call ----

# The constants of gram_cost.py were fitted on one AVX2 core, to language-model activations, image
# patches and Gaussian atoms, with 64 to 4,000 rows, 200 to 6,000 atoms and 5 to 260 of them active.
# They put the saving within a factor of 2 on the real data. On Gaussian atoms they overrate it.

# Allocating and mirroring one entry of the Gram matrix.
GRAM_ENTRY_COST = 32
# A working set's cost for each scan and each entry of an atom, and what each active atom adds.
WORKING_SET_COST = 2000
WORKING_SET_COST_PER_ATOM = 30
# The scans of a code of k atoms cost this times k²N, if the Gram matrix is too large for the cache.
GRAM_SCAN_COST = 0.75
# The matrix is taken to save at least this share, so that a huge batch always gets it.
LEAST_GRAM_SAVING = 0.1

# From this many atoms and signals on, a trial solve without the matrix costs a few percent of the
# call, and a wrong guess of the activity can cost several times the call.
TRIAL_MIN_ATOMS = 1536
TRIAL_MIN_SIGNALS = 16
TRIAL_MAX_SIGNALS = 2
# A code that needs more iterations than this is dense enough to decide on.
TRIAL_MAX_ITERATIONS = 50

# Two cases get the Gram matrix if there is a signal for every this many atoms, since each signal
# would otherwise compute dozens of its rows, or all of them. One is `Hard`. The other is any
# activation but the lasso's on a Φ of so few entries that it is solved without working sets.
ATOMS_PER_SIGNAL_FOR_GRAM = 200
# With `k`, the batch must select this many atoms in all for each atom of Φ. On 768 × 4,096
# activations the matrix takes 160 ms, and saves about 45 µs for each atom that is selected.
SELECTIONS_PER_ATOM_FOR_GRAM = 1
MAX_ENTRIES_SOLVED_WHOLE = 3 << 15

# Fetching an atom that is a column in memory misses the cache at every entry, which doubled the
# time of each solve on activations. A transposed copy paid from one signal for this many atoms.
ATOMS_PER_SIGNAL_FOR_TRANSPOSE = 2000

# A complex Φ whose real form has at most this many bytes is copied even for one signal. At 256 ×
# 4,096, which is 16 MiB, the copy took 0.8 ms on one thread and saved 2 ms.
ONE_SHOT_COMPLEX_COPY_BYTES = 1 << 25

# A larger Φ is never copied for one call, as it may be most of the user's memory.
ONE_SHOT_COPY_BYTES = 1 << 30

# A mask that all signals share gets its own Gram matrix if there is a signal for every this many
# atoms. Otherwise each signal pays to remove the hidden entries from the rows that it uses.
ATOMS_PER_SIGNAL_FOR_MASKED_GRAM = 16

# For that choice, this many Euler steps of `simulate` count as one signal of `solve`.
STEPS_PER_SOLVE = 16

# The problem that is left after eliminating unpenalised atoms gets a Gram matrix if it has more
# signals than this to share the cost.
SIGNALS_FOR_REDUCED_GRAM = 16

# scikit-learn's sparse samples are made dense this many entries at a time, which bounds the memory.
DENSE_CHUNK_ENTRIES = 1 << 22

# ---- Eliminating unpenalised atoms ----

# Elimination runs in NumPy. It is skipped if Φ has more entries than the first limit, which bounds
# its float64 copy, or if a projection needs more compensated products than the second.
ELIMINATION_MAX_ENTRIES = 1 << 24
ELIMINATION_MAX_PRODUCTS = 1 << 28

# ---- Hopfield updates in pylca.torch on the CPU ----

# A memory of this many patterns is prepared as a `pylca.Hopfield` if it has this many queries.
PREPARED_MIN_PATTERNS, PREPARED_MIN_QUERIES = 4096, 64

# The attention kernel cuts a batch into about this many tasks, whatever the number of threads.
ATTENTION_TASKS = 32
# In the backward pass each task has its own gradients for the memory, which are then summed. A copy
# must serve this many queries, and a memory's copies should not take more than this many bytes.
ATTENTION_QUERIES_PER_COPY = 64
ATTENTION_COPY_BYTES = 1 << 26

# ---- The GPU ----

# These follow from counts of bytes and operations. None has been tuned on hardware.

# Requests up to this size are not checked against the free memory, since asking is slow.
GPU_ALWAYS_FITS = 1 << 24
# The working memory of one piece of a batch. It fills a GPU, and its launches last milliseconds.
GPU_PIECE_BYTES = 1 << 32
# The default of `gram_limit` on a GPU, which is 32,768 atoms in float32.
GPU_GRAM_LIMIT = 1 << 32

# PyTorch's fused attention spreads only the queries over a GPU. It is used once there are this many
# of them, or as many as patterns. Above this length its sums no longer stay in registers.
FUSED_ATTENTION_QUERIES = 4096
FUSED_ATTENTION_MAX_LENGTH = 128

# ---- Solvers on the GPU ----

# The most signals in a piece, so that even a launch that uses all its steps ends within 0.1 s.
GPU_MAX_SOLVED_ROWS = 1 << 16
# The atoms of a working set, which is a power of two. Denser codes finish on the CPU.
GPU_LEAST_WORKING_SET = 64
GPU_MAX_WORKING_SET = 2048
# Up to so many atoms, one warp holds them all, and none are selected.
GPU_MAX_ATOMS_SOLVED_WHOLE = 256
# A round ends once its steps have shrunk to this share of the first, since new atoms may then
# matter more, or after so many steps for each atom of its set.
GPU_LOOSENESS = 0.01
GPU_STEPS_PER_ATOM = 32
# A signal that needs more rounds has similar atoms, on which the CPU's Newton steps are faster.
GPU_MAX_ROUNDS = 16

# ---- Euler steps on the GPU ----

# The sizes and rates are about an H100's. None of these has been tuned on hardware either.

# The L1 cache of one processor, and the bytes a second that one reads from it and from L2.
GPU_L1_BYTES = 1 << 18
GPU_L1_RATE = 1e11
GPU_L2_RATE = 3e10
# The whole GPU's bytes a second from memory, and its multiply-adds a second in cuBLAS's float32.
GPU_MEMORY_RATE = 2.5e12
GPU_PRODUCT_RATE = 2e13
# What it takes Python to launch the kernels of one step.
GPU_STEP_SECONDS = 1e-4
# The work that may be queued ahead of Ctrl-C.
GPU_QUEUED_SECONDS = 0.05
# The steps between two looks at the activity. They double from the first number to the second.
GPU_FIRST_STRETCH = 16
GPU_LONGEST_STRETCH = 1024
# The most neurons whose states fit into the registers of one program.
GPU_GRAM_ROWS_MAX_ATOMS = 4096
# A convolution adds only the active filters up to this share of active neurons, and if a program
# has to visit at most so many positions.
GPU_SPARSE_MAX_SHARE = 0.3
GPU_SPARSE_MAX_POSITIONS = 512

# ---- Largest eigenvalues ----

# Up to this order, a full eigendecomposition is faster than Lanczos or Arnoldi iteration, and is
# too short to delay Ctrl-C.
DIRECT_EIGEN_MAX_ORDER = 96

# Up to this order, forming ΦΦᵀ or ΦᵀΦ costs less than it saves in the Lanczos products.
LANCZOS_GRAM_MAX_ORDER = 640

# Above this many atoms, the norm of a convolution is bounded from the spectra of its filters. Below
# it Lanczos iteration is cheap, and gives a tighter bound.
SPECTRAL_BOUND_MIN_ATOMS = 1 << 14

# The factors of a Hopfield Jacobian are kept between Arnoldi products if they have at most this
# many entries. Larger ones are computed again, to bound the memory.
JACOBIAN_CACHE_MAX_ENTRIES = 1 << 23

# ---- pylca.torch ----

# A weight is prepared once for each shape of signal, and the least recently used forms are dropped.
PREPARED_FORMS_PER_WEIGHT = 8

# The backward pass of `solve` factors the supports of a matrix up to this size, and iterates on
# larger ones. It takes as many signals at a time as fit into so many bytes, to stay in cache.
MAX_FACTORED_SUPPORT = 256
SUPPORT_PIECE_BYTES = 1 << 23

# The engine's backward pass of `simulate` keeps a bit for each neuron and step, so its checkpoints
# can be this far apart at the least. Those bits take as much memory as eight states in float32.
MIN_STEPS_PER_CHECKPOINT = 256
