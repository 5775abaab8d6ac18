"""`jlr devices`."""

import jax

from jlr.cli.pages import show_pages
from jlr.text.pages import Page


def show() -> None:
    rows = [["device", "kind", "memory"]]
    for device in dict.fromkeys([*jax.devices(), *jax.devices("cpu")]):
        limit = (device.memory_stats() or {}).get("bytes_limit")
        memory = f"{limit / 2**30:.1f} GiB" if limit else "the host's"
        rows.append([f"{device.platform}:{device.id}", device.device_kind, memory])
    backend = jax.default_backend()
    notes = (
        ["JAX sees no GPU. For an NVIDIA card, install jlr with its cuda extra."] if backend == "cpu" else []
    )
    show_pages([Page([f"JAX {jax.__version__} fits on the {backend} by default"], rows, notes)])
