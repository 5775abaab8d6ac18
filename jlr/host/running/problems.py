"""The arguments of many separate problems, each of which may be shared or have a leading axis."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jlr.host.inputs.checks import as_pair, refuse_other_classes
from jlr.host.inputs.frames import Names, column_names, in_order, is_frame
from jlr.host.inputs.matrices import as_matrix, as_numbers
from jlr.host.inputs.options import Options
from jlr.host.running.batches import Chunk, repeated_start
from jlr.host.running.problem import Problem
from jlr.host.runtime.devices import kept_concrete
from jlr.host.staging.sharding import adopted, mesh_for
from jlr.maths.arrays import Array, is_traced, take_lanes
from jlr.maths.design import Params
from jlr.maths.matrix import is_sparse


@dataclass(frozen=True)
class Problems:
    arguments: Chunk
    axes: Any
    """A `Chunk` with 0 for each argument that has an axis of problems, and None for the others."""
    options: Options

    @classmethod
    def of(cls, X: Any, y: Any, sigma: Any, options: Options) -> "Problems":
        (X, names), y = _matrices_and_names(X), kept_concrete(as_numbers("y", y))
        options = options.for_columns(names)
        n_classes = options.n_classes or _usual_n_classes(y)
        refuse_other_classes("init", options.init, n_classes)
        if y.ndim == 2:  # a shared y is left to the rules of `fit`
            options = replace(options, n_classes=n_classes)
        if not is_traced(X, y) and (mesh := mesh_for(X, options.device)):
            X, y, options = adopted(X, mesh), adopted(y, mesh), replace(options, device=list(mesh.devices))
        weight, offset, init = options.sample_weight, options.offset, options.init
        arguments = Chunk(
            X=X if len(X.shape) == 3 or is_sparse(X) else as_matrix(X),
            y=y,
            sample_weight=None if weight is None else as_numbers("sample_weight", weight),
            offset=None if offset is None else as_numbers("offset", offset),
            sigma=as_numbers("sigma", sigma),
            init=None
            if init is None
            else Params(*(as_numbers("init", part) for part in as_pair("init", init))),
        )
        problems = cls(arguments, _axes(arguments, n_classes > 2), options)
        problems._refuse_unequal_counts()
        return problems

    def __len__(self) -> int:
        return max(self._counts.values())

    @cached_property
    def _counts(self) -> dict[str, int]:
        named = zip(Chunk._fields, self.arguments, self.axes, strict=True)
        return {name: len(jax.tree.leaves(value)[0]) for name, value, axis in named if axis is not None}

    def _refuse_unequal_counts(self) -> None:
        if not self._counts:
            raise ValueError("No argument has a leading axis of problems. Use jlr.fit for one problem.")
        if len(set(self._counts.values())) > 1 or 0 in self._counts.values():
            raise ValueError(
                "The arguments must hold the same number of problems, at least 1, but they hold "
                f"{self._counts}."
            )

    @cached_property
    def sigmas(self) -> np.ndarray:
        return np.broadcast_to(self._on_host.sigma, len(self)).astype(float)

    @cached_property
    def _on_host(self) -> Chunk:
        return Chunk(self.arguments.X, *jax.tree.map(np.asarray, tuple(self.arguments[1:])))

    def call_for(self, lane: Chunk) -> tuple[Any, Any, Any, Options]:
        """Return the X, y, sigma and options of one problem."""
        options = replace(self.options, sample_weight=lane.sample_weight, offset=lane.offset, init=lane.init)
        return lane.X, lane.y, lane.sigma, options

    @contextmanager
    def first_valid(self) -> Iterator[Problem]:
        """Open the first problem that passes the checks. If none does, raise the first one's error."""
        errors = []
        with ExitStack() as stack:
            for number in range(len(self)):
                pairs = zip(self.arguments, self.axes, strict=True)
                lane = Chunk(*(value if axis is None else take_lanes(value, number) for value, axis in pairs))
                try:
                    problem = stack.enter_context(Problem.open(*self.call_for(lane)))
                except ValueError as error:
                    errors.append(error)
                else:
                    yield problem
                    return
        raise errors[0]

    def chunk_at(self, lanes: np.ndarray) -> Chunk:
        is_a_run = lanes[-1] - lanes[0] + 1 == len(lanes)
        index = slice(lanes[0], lanes[-1] + 1) if is_a_run else lanes  # a slice copies nothing
        pairs = zip(self._on_host, self.axes, strict=True)
        chunk = Chunk(*(None if axis is None else take_lanes(value, index) for value, axis in pairs))
        if self.axes.init is None:  # unlike the others, a shared start is not the template's to supply
            chunk = chunk._replace(init=repeated_start(self._on_host.init, len(lanes)))
        return chunk._replace(sigma=self.sigmas[lanes])


def _matrices_and_names(X: Any) -> tuple[Any, Names]:
    """Return one matrix or a stack. Each of a list of frames takes the first one's order of columns."""
    if isinstance(X, list | tuple) and any(map(is_frame, X)):
        names = next(filter(None, map(column_names, X)), None)
        return as_numbers("X", [as_matrix(in_order("Each X", own, "the first", names)) for own in X]), names
    return as_matrix(X) if is_sparse(X) or hasattr(X, "columns") else as_numbers("X", X), column_names(X)


def _usual_n_classes(y: Array) -> int:
    if is_traced(y) or y.ndim == 0 or y.size == 0:
        return 2
    largest = np.nan_to_num(np.asarray(y.max(axis=-1), float), posinf=0, neginf=0)
    counts, n_lanes = np.unique(np.clip(np.ceil(largest), 1, y.shape[-1]), return_counts=True)
    return int(counts[n_lanes.argmax()]) + 1


def _axes(arguments: Chunk, has_classes: bool) -> Any:
    n_own_axes = (2, 1, 1, 1 + has_classes, 0, 1 + has_classes)
    arrays = (*arguments[:-1], arguments.init and arguments.init.coef)
    pairs = zip(arrays, n_own_axes, strict=True)
    return Chunk._make(0 if array is not None and len(array.shape) > own else None for array, own in pairs)
