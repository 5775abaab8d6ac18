"""`jlr devices`."""

import jax

from jlr.cli.pages import show_pages
from jlr.text.pages import Page


def show() -> None:
    rows = [["device", "kind", "memory"]]
    for device in dict.fromkeys([*jax.devices(), *jax.devices("cpu")]):
        limit = (device.memory_stats() or {}).get("bytes_limit")
        rows.append(
            [
                f"{device.platform}:{device.id}",
                device.device_kind,
                f"{limit / 2**30:.1f} GiB" if limit else "the host's",
            ]
        )
    notes = ["JAX sees no GPU. For an NVIDIA card, install jlr with its cuda extra."] * (
        jax.default_backend() == "cpu"
    )
    show_pages([Page([f"JAX {jax.__version__} fits on the {jax.default_backend()} by default"], rows, notes)])
