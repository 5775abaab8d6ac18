"""The solver as one compiled JAX program: its copy of X, its cache, and waiting for it."""

import threading
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import PartitionSpec

from jlr.backend.arrays import Array, is_jax_array, is_traced, jitted, may_have_accelerator, tree_map
from jlr.backend.axes import RowShards
from jlr.backend.xla import by_platform
from jlr.designs.accelerator import DeviceCells
from jlr.designs.compiled import CompiledDesign
from jlr.designs.dense import DenseCells, SmallCells
from jlr.designs.matrix import is_jax_sparse, is_sparse, minus_shift
from jlr.designs.sparse import SparseCells, cut_alike, sparse_cells
from jlr.designs.staging import blocked, padded, padded_copy
from jlr.engine.plan import Attempt, is_brief
from jlr.engine.runners import Runner
from jlr.engine.sharding import joined, shares, spread_matrix, spread_values
from jlr.model.objective import Params, Rows, objective
from jlr.penalties.elastic_net import ElasticNet
from jlr.penalties.l1_box import Bounds
from jlr.runtime.placement import FLOAT32, Placement
from jlr.runtime.process import in_background, stopping_on_error, with_callers_settings
from jlr.solvers.batching import Lanes, LaneTask, Staged, in_lanes
from jlr.solvers.state import Method

_ONE_BATCH_AT_A_TIME = threading.Lock()
"""jaxlib's batched factorisations wait for their parts inside XLA's own thread pool. If fits in several
threads fill that pool with such waits, the process hangs. So programs with several lanes take turns."""

_KEPT_PROGRAMS = 48
"""Each holds some hundreds of memory mappings. Linux allows 65,530 of those, and beyond that XLA crashes.
So a loop over a few hundred column counts must let old programs go."""

_SENT_WITH_EACH_CALL = 1 << 14  # cells. For so few, device_put costs more than the transfer.


@dataclass
class Program:
    run: Callable[[Staged, Lanes, Array], Any]
    has_run: bool = False


class CompiledRunner(Runner):
    """Rows are padded to `shape.n_rows` with weightless ones, so that nearby counts share a program."""

    @cached_property
    def design(self) -> CompiledDesign:
        shards = RowShards(self.placement.mesh.axis_names if self.placement.mesh else ())
        with self.placement.solver_scope():
            return CompiledDesign(
                self._cells(), self.shift.astype(self.dtype), self.dtype.type(self.fit_intercept), shards
            )

    def _cells(self) -> DenseCells | SmallCells | SparseCells | DeviceCells:
        X, shift, n_rows, dtype = self.X, self.shift, self.shape.n_rows, self.dtype
        device, mesh = self.placement.device, self.placement.mesh
        if is_sparse(X) and mesh is None:
            return sparse_cells(X, shift, n_rows, dtype, device)
        if is_jax_sparse(X):
            raise ValueError("A traced sparse X cannot be split over devices. Pass one device.")
        if is_sparse(X):
            return joined(cut_alike(shares(minus_shift(X, shift), mesh), n_rows, dtype, mesh.devices), mesh)
        if mesh is not None:
            return DenseCells(spread_matrix(X, shift, mesh, n_rows, dtype))
        by_columns = self.shape.is_stack and self.shape.is_small
        X = padded_copy(X, shift, n_rows, dtype, by_columns)
        if device is not None or X.size > _SENT_WITH_EACH_CALL:
            X = jax.device_put(X, device)
        return SmallCells(X) if by_columns else DenseCells(X)

    def _laid_out(self, values: Array) -> Array:
        """Lay out values whose last axis runs over the rows, as the design has them."""
        n_rows, mesh = self.shape.n_rows, self.placement.mesh
        return blocked(
            padded(values, n_rows, self.dtype)
            if mesh is None
            else spread_values(values, mesh, n_rows, self.dtype)
        )

    def run(
        self, task: LaneTask, attempt: Attempt, data: Rows, bounds: Bounds | None, lanes: Lanes, tol: Array
    ) -> Any:
        placement, stop_flag, design = self.placement, lanes.stop_flag, self.design
        with placement.solver_scope():
            staged = Staged(data.loss, design, *tree_map(self._laid_out, (data.y, data.offset)), bounds)  # type: ignore[call-arg]
            lanes = lanes._replace(weight=self._laid_out(lanes.weight), stop_flag=None)
            staged, lanes, tol = self._placed(staged, lanes, tol)
            can_stop = not (placement.traced or placement.spans_processes) and self.shape.free_bytes is None
            # The flag slows a tiny fit by a fifth.
            if can_stop and not is_brief(self.shape, attempt, lanes.max_iter.size):
                lanes = lanes._replace(stop_flag=stop_flag)
            sizes = lanes.max_iter.shape, self.dtype, data.offset is None, lanes.stop_flag is None
            cells = tuple(part.shape for part in jax.tree.leaves(design.cells))
            options = None if placement.traced else attempt.is_light
            program = program_for(task, attempt.method, self._layout(), options, (*sizes, cells))
            if placement.traced:
                return program.run(staged, lanes, tol)
            self.budget.note_program(program)
            return self._wait_for(program, staged, lanes, tol, stop_flag)

    def _layout(self) -> "Layout":
        return None if self.placement.mesh is None else (_on_mesh, self.placement.mesh)

    def _placed(self, staged: Staged, lanes: Lanes, tol: Array) -> tuple[Staged, Lanes, Array]:
        if self.placement.device is not None:
            lanes = jax.device_put(lanes, self.placement.device)
        elif self.placement.mesh is not None and not self.placement.traced:  # they may be tied to any device
            lanes = Lanes._make([lanes.weight, *tree_map(np.asarray, lanes[1:-1]), lanes.custom_penalty])
        return staged, lanes, tol

    def _wait_for(self, program: Program, staged: Staged, lanes: Lanes, tol: Array, stop_flag: Array) -> Any:
        """Return the results as NumPy's, since each eager JAX step would compile. Ctrl-C ends the wait."""
        is_cpu, has_mesh = self.shape.free_bytes is None, self.placement.mesh is not None
        # Devices that got two threads' programs in different orders would wait for each other too.
        takes_turns = (is_cpu and lanes.max_iter.size > 1) or has_mesh

        def run() -> Any:
            with _ONE_BATCH_AT_A_TIME if takes_turns else nullcontext():
                self.refuse_if_abandoned(stop_flag)
                results = program.run(staged, lanes, tol)
                # Waiting for the result heeds signals, and converting it does not.
                if lanes.stop_flag is not None or not is_cpu or has_mesh:
                    results[0].block_until_ready()
                return jax.tree.map(np.asarray, results) if is_cpu else jax.device_get(results)

        with stopping_on_error(stop_flag):  # the first run compiles, which no signal can interrupt
            results = run() if program.has_run else in_background(with_callers_settings(run))
        program.has_run = True
        self.refuse_if_abandoned(stop_flag)
        return results


class DeviceRunner(CompiledRunner):
    """For a dense X that is, or may be, on an accelerator. The program itself lays the rows out."""

    def _cells(self) -> DeviceCells:
        X, shift, dtype = self.X, self.shift, self.dtype
        if self.placement.traced and not is_jax_array(X):  # JAX may lack the precision to shift it
            return DeviceCells(padded_copy(X, shift, X.shape[-2], dtype), None, dtype)
        if X.dtype.itemsize < 4 or X.dtype == FLOAT32:  # a wider X is cast only after the subtraction
            shift = shift.astype(dtype)
        shift = shift if is_traced(shift) or shift.any() else None
        if self.unchecked_X is not None:
            return DeviceCells(self.unchecked_X, shift, dtype, is_checked=False)
        return DeviceCells(X if is_traced(X) else jax.device_put(X, self.placement.device), shift, dtype)

    def _laid_out(self, values: Array) -> Array:
        return values

    def _layout(self) -> "Layout":
        may_be_cpu = self.placement.traced and not self.placement.is_resident
        return _where_it_lies, self.shape.n_rows if may_be_cpu else None

    def _placed(self, staged: Staged, lanes: Lanes, tol: Array) -> tuple[Staged, Lanes, Array]:
        if self.placement.traced:
            return super()._placed(staged, lanes, tol)
        return jax.device_put((staged, lanes, tol), self.placement.device)

    def objective(self, params: Params, data: Rows, penalty: ElasticNet) -> Array:
        with self.placement.solver_scope():
            data = data._replace(X=self.design.cells.X)  # type: ignore[union-attr]
            return jax.device_get(jitted(objective)(params, data, penalty))


def runner_for(X: Any, placement: Placement) -> type[CompiledRunner]:
    """Inside the caller's own program, the device is not known until that is compiled."""
    may_be_on_device = placement.free_bytes is not None or (placement.traced and may_have_accelerator())
    return (
        DeviceRunner if may_be_on_device and placement.mesh is None and not is_sparse(X) else CompiledRunner
    )


Solver: TypeAlias = Callable[[Staged, Lanes, Array], Any]
Layout: TypeAlias = tuple[Callable[..., Any], Hashable] | None
"""A function that runs a solver on the rows as a runner has them, and its setting."""


@lru_cache(_KEPT_PROGRAMS)
def program_for(
    task: LaneTask, method: Method, layout: Layout, is_light: bool | None, sizes: Hashable
) -> Program:
    """Each of the `sizes` gets a function of its own, so that its program can be let go.

    `is_light` is None inside the caller's own program, since only an outermost jit may have compiler options.
    """

    def solve(*arguments: Any) -> Any:  # JAX's caches end with this function
        run = partial(in_lanes, task, method=method)
        return run(*arguments) if layout is None else layout[0](run, layout[1], *arguments)

    return Program(jax.jit(solve, compiler_options=None if is_light is None else _cpu_options(is_light)))


def _cpu_options(is_light: bool) -> dict[str, Any]:
    """An unknown option is an error, so an experimental one goes only to versions known to have it."""
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # a preference: AVX-512 where it exists
    if is_light and jax.__version_info__ < (0, 11):  # the older emitters' kernels start a quarter faster
        options["xla_cpu_use_fusion_emitters"] = False
    if is_light and jax.__version_info__ < (0, 13):  # this scheduler keeps to one thread
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    return options


def _where_it_lies(function: Solver, n_padded: int | None, staged: Staged, lanes: Lanes, tol: Array) -> Any:
    """Run a function on `DeviceCells`. With `n_padded`, a CPU gets its usual copy of them instead."""

    def laid_out(lay: Callable[[Array], Array], cells: Any, staged: Staged, lanes: Lanes, tol: Array) -> Any:
        y, offset, weight = tree_map(lay, (staged.y, staged.offset, lanes.weight))
        design = staged.design._replace(cells=cells)  # type: ignore[attr-defined]
        return function(
            staged._replace(design=design, y=y, offset=offset), lanes._replace(weight=weight), tol
        )

    def in_place(cells: DeviceCells, *arguments: Any) -> Any:
        return laid_out(lambda values: values.astype(cells.dtype)[..., None, :], cells, *arguments)

    def on_a_copy(cells: DeviceCells, *arguments: Any) -> Any:
        assert n_padded is not None
        copy = DenseCells(padded(cells.values().mT, n_padded, cells.dtype).mT)
        return laid_out(lambda values: blocked(padded(values, n_padded, cells.dtype)), copy, *arguments)

    arguments = staged.design.cells, staged, lanes, tol  # type: ignore[attr-defined]
    if n_padded is None:
        return in_place(*arguments)
    return by_platform(*arguments, cpu=on_a_copy, accelerator=in_place)


def _on_mesh(function: Solver, mesh: Any, staged: Staged, lanes: Lanes, tol: Array) -> Any:
    """Run a function on each device's rows. It must return the same on all."""
    everywhere, by_rows = PartitionSpec(), PartitionSpec(mesh.axis_names)

    def by_blocks(values: Array) -> PartitionSpec:
        return PartitionSpec(*[None] * (values.ndim - 2), mesh.axis_names)

    layout: Any = tree_map(lambda _: everywhere, (staged, lanes, tol))
    of_rows = tree_map(by_blocks, {"y": staged.y, "offset": staged.offset})
    of_staged = layout[0]._replace(design=layout[0].design._replace(cells=by_rows), **of_rows)
    in_specs = of_staged, layout[1]._replace(weight=by_blocks(lanes.weight)), everywhere
    return jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=everywhere, check_vma=False)(
        staged, lanes, tol
    )
