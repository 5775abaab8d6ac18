"""The thresholds that choose a fit's route. They were measured on CPUs, and change speed but no result.

A parameter is one entry of theta, so softmax has classes x columns of them. A cell is one entry of an array.
The coefficients of the cost model are in `shape.py`, and each method's own tuning stands beside it.
"""

# When to compile. Seconds are those of the CPU in docs/performance.md.
PROBE_SECONDS = 4.5e-4  # of a little Python, by which the others are scaled to the CPU at hand
BEFORE_PROBE = 0.2  # on NumPy. A shorter call is spared that measurement.
IMPORTING_JAX = 0.6
COMPILING_LIGHT, COMPILING = 1.6, 2.5  # a small problem's program, and any other
LANES_FACTOR, NONSMOOTH_FACTOR = 1.4, 1.4  # on those, for several lanes or logits, and for a proximal step
SPARSE_FACTOR = 1.5
LOST_PER_LOGIT = 3e-8  # what NumPy loses over a typical fit, for each row of each lane and class

# A "small" problem gets exact Hessians, since sampling rows would cost more than it saves. A "light" one is
# small and short: it stays in float64 too, since confirming float32 would cost more than that saves.
SMALL_HESSIAN_NS = 500_000  # the most that the exact Hessian of a "small" problem costs
EXACT_LANE_CELLS = 1 << 24  # sigmas x rows x parameters^2, up to which each sigma gets its own Hessian
NARROW_PARAMETERS = 64  # with no more, it does so anyway under L1 or bounds,
EXACT_PROXIMAL_CELLS = 1 << 23  # up to so many rows x parameters^2
WARM_UP_LANES = 5  # so many sigmas with their own Hessians start with bare Newton steps
LIGHT_ROWS = 8192  # a small problem with more rows than this, or
LIGHT_LOGITS = 1 << 17  # with more rows x sigmas, is worth float32 after all
SCANNED_CELLS = 1 << 18  # a larger X is searched for NaN only once the solver has met one, which saves a pass
UNTHREADED_GRAM = 1 << 18  # rows x columns^2. One fit so small is not worth the time to limit BLAS's threads.

# Float32 in place of float64.
LEAST_FLOAT32_TOL = 1e-9  # it cannot certify a smaller gap
FLOAT32_CELLS = 1e-12, 1e12  # the sizes whose squares, times a weight, it holds
FLOAT32_AGREEMENT = (
    4e-7,
    2e-6,
)  # with the objective in float64; and near the null model, where rows round alike

# How much of the Hessian is stored.
MOST_DENSE_PARAMETERS = 4096  # of any matrix over all parameters; also the limit of "newton" and "bfgs"
MOST_USUAL_WIDTH = 2048  # of a matrix in a first attempt. Factoring a wider one costs more than it saves.
ALWAYS_MATRIX_COLUMNS = 512  # with more columns than this, a matrix needs half as many rows
ALWAYS_PROXIMAL_PARAMETERS = 64  # with more under L1, it needs twice as many rows
WHOLE_SOFTMAX_PARAMETERS = 300  # a larger softmax gets one block for each class
POOLED_CLASSES = 100  # so many share one matrix under a ridge, as do fewer with more parameters than rows,
KRONECKER_COST = 15  # if it costs no more than so many iterations
MOST_BLOCK_CLASSES = 600  # under a ridge. Finding the groups of confused classes takes their count cubed.
MOST_BLOCK_CELLS = 1 << 26  # of all blocks together, or of the matrices in the rows' space
WIDE_FALLBACK_PARAMETERS = 512  # of a whole matrix for wide data that cannot use the rows' space
MOST_SPANNED_PARAMETERS = 512  # rows x logits, of a matrix in the span of the rows
SAVED_ITERATIONS = 10  # of conjugate gradients for each matrix. A sparse X whose matrix costs more gets none.
FIRM_RIDGE = 0.05  # as 1 / C. One such ridge keeps conjugate gradients fast without a matrix,
FIRM_RIDGE_COLUMNS = 150  # which pays from this many columns,
FIRM_RIDGE_ROWS_PER_COLUMN = 5  # with at most so many rows for each
SHORT_ROW_CELLS = 16  # of a sparse X. With no more, NumPy's time goes to the loss and not to the products.

# The sample of rows that a matrix is built from, in rows for each of its columns.
LEAST_SAMPLE, LEAST_BLOCK_SAMPLE, MOST_SAMPLE = 6, 2.5, 300
SAMPLE_COST = 0.4  # as a share of an iteration's cost
WARM_UP_ROWS = 1024  # of the sample that a tall fit on an accelerator starts from

# Without a matrix, weakly penalised columns get a block of their own, since nothing else bounds their gap.
WEAK_RIDGE, WEAK_L1 = 1e-8, 2e-7  # over the column's variance, and over its standard deviation
LEAST_BLOCK, USUAL_BLOCK, LARGEST_BLOCK = 4, 16, 64  # columns
MOST_BLOCK_PARAMETERS = 256

# Iterations before the next attempt takes over.
USUAL_ITERATIONS = 100
ITERATIONS_BEFORE_MATRIX = 500  # the most, where the next attempt builds a large matrix
ITERATIONS_BEFORE_PRODUCTS = 800  # where each iteration of the next attempt makes many passes
SHARED_ITERATIONS = 40  # one of many problems that needs more would hold up the others

# A dense X that is mostly zeros is fitted from a sparse copy.
SPARSE_COPY_CELLS, SPARSE_COPY_COLUMNS = 1 << 20, 150  # a smaller X is fitted as fast as it is converted
SPARSE_COPY_DENSITY = 0.04

LARGEST_COPIED_MEMMAP = 1 << 25  # bytes. A larger one is streamed.
MOST_DEVICE_SHARE = 2 / 3  # of an accelerator's free memory. A larger NumPy X is streamed.

# Wide L1 fits start on a working set of columns. Each size compiles a program, so they are few and generous.
SPARSE_WORKING_SET, LEAST_WORKING_SET, MOST_WORKING_SET = 4096, 128, 1024
N_SCOUTS = 8  # sigmas, spread over the grid, that look for the set
FEW_OUTSIDE = 0.06  # as a share of the set: so few violating columns outside it end the scouting
ROUNDS_TO_DOUBLE = 12  # a set that has not settled by then grows, so that the search must end

# Lanes in one run of the solver.
LANE_BYTES = 256 << 20  # for all of them, on a CPU
SIGMA_LANES, LONG_GRID_LANES = 16, 25  # with more, a pass over X is no longer the cost, and warm starts pay
ACCELERATOR_LANES = 256  # its kernels have a fixed cost, which more lanes share
SHARED_X_LANES = 40  # problems that make the outer products of one X worth computing
PROBLEM_ROWS = 3 << 14  # over all problems of a run: enough to hide overheads, and few enough for the cache
NUMPY_LANE_CELLS = 1 << 18  # logits over all lanes of a run on NumPy, whose overheads are far larger
NUMPY_FIRST_LANES = 12  # of a long grid. They start from the null model, and so need the most iterations.

# Beyond so many sigmas x rows x parameters^2, cv="loo" interpolates between sigmas a step apart in log sigma.
EXACT_LEAVE_ONE_OUT, LEAVE_ONE_OUT_STEP = 1e9, 0.8

MOST_RECORDED_CELLS = 1 << 27  # of the iterates in a history, over all lanes

BRIEF_NS = 1e9  # a compiled run that may take longer reads a flag by which Ctrl-C can end it
