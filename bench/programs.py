"""What XLA makes of a fit for an H100. It needs `jax[cuda13]>=0.12` and `JAX_PLATFORMS=cpu`, but no card."""

import math
import re
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax.experimental import topologies

from bench.report import markdown

_CARD = "NVIDIA H100 80GB HBM3"
_KERNEL = re.compile(r" (?:fusion|custom-call|copy|sort)\(")
_CALLED = re.compile(
    r"(?:body|condition|true_computation|false_computation)=(%[\w.-]+)|branch_computations=\{(.*?)\}"
)
_TRIPS = re.compile(r'"known_trip_count":\{"n":"(\d+)"')


def h100() -> Any:
    """Return a device that can be compiled for. XLA's plugin holds descriptions of some cards, as text."""
    binary = (files("jax_plugins.xla_cuda13") / "xla_cuda_plugin.so").read_bytes()
    before, name, _ = binary.partition(f'device_description_str: "{_CARD}"'.encode())
    description = (before[before.rindex(b"gpu_device_info {") :] + name).decode()
    return topologies.get_topology_desc("h100", "cuda", target_config=description, topology="1x1x1").devices[
        0
    ]


def compiled(function: Callable, device: Any, *shapes: tuple[int, ...]) -> Any:
    place = jax.NamedSharding(jax.sharding.Mesh([device], "card"), jax.P())
    arguments = [jax.ShapeDtypeStruct(shape, jnp.float32, sharding=place) for shape in shapes]
    return jax.jit(function).lower(*arguments).compile()


def per_iteration(text: str) -> tuple[int, int]:
    """Count the kernels and the host's waits in the solver's iteration, with each inner loop and branch once.

    That loop is the one that holds the line search. The host waits for each branch's flag, and for that of
    each loop whose length is not known.
    """
    bodies = dict(re.findall(r"^(%[\w.-]+) .*?\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL))

    def lines(name: str) -> list[str]:
        called = [each for match in _CALLED.findall(bodies[name]) for each in "".join(match).split(", ")]
        return bodies[name].splitlines() + [line for each in called for line in lines(each)]

    iteration = lines(
        re.search(r'body=(%[\w.-]+),.* metadata=\{op_name="[^"]*iterations[^"/]*/while"', text)[1]
    )
    waits = [
        line for line in iteration if re.search(r" (while|conditional)\(", line) and not _TRIPS.search(line)
    ]
    return sum(bool(_KERNEL.search(line)) for line in iteration), 1 + len(waits)


def pass_cost(work: Any) -> str:
    """Return what making the logits of all lanes and classes must move, and must compute."""
    n_cells, n_vectors = (
        math.prod(work.shape),
        1 if len(work.shape) == 3 else work.n_lanes * math.prod(work.logits),
    )
    n_bytes = 4 * (n_cells + n_vectors * n_cells // work.shape[-1])
    return f"{n_bytes / 1e9:.3g} GB, {2 * n_cells * n_vectors / 1e9:,.4g} GFLOP"


@mock.patch("jlr.runtime.placement.free_bytes", mock.Mock(return_value=60 << 30))  # as on a card
def describe_programs(works: list, fit: Callable) -> str:
    device = h100()
    rows = [["work", "temporaries", "kernels", "host waits", "longest fixed loop", "a pass", "TF32"]]
    for work in works:
        shapes = work.shape, work.shape[:-1], (work.n_lanes,)
        functions = {work.title: partial(fit, n_classes=work.n_classes)}
        if work.n_lanes == 1 and not work.logits:
            functions["its gradient in sigma"] = jax.grad(lambda *data: fit(*data).coef.sum(), argnums=2)
        for title, function in functions.items():
            program = compiled(function, device, *shapes)
            text, memory = program.as_text(), f"{program.memory_analysis().temp_size_in_bytes / 1e9:.3g} GB"
            counts = *per_iteration(text), max(map(int, _TRIPS.findall(text)), default=0)
            rows.append(
                [title, memory, *map(str, counts), pass_cost(work), "YES" if has_tf32(text) else "no"]
            )
    return (
        f"{markdown(rows)}\nCompiled for an {_CARD} by JAX {jax.__version__}, under jit. Nothing was timed."
    )


def has_tf32(text: str) -> bool:
    """Tell whether some matrix kernel lacks the highest precision."""
    products = [line for line in text.splitlines() if re.search(r" dot\(|__cublas\$(gemm|lt)", line)]
    return any("highest" not in line.lower() for line in products)
