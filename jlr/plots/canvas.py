"""Axes to draw on, and users' names as plain text."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.axes import Axes
from rich.cells import cell_len, set_cell_size

from jlr.text.pages import printable

GREY = "#8a949e"

_LONGEST_NAME = 32
_CJK_FONTS = (
    "Noto Sans CJK",
    "Noto Sans SC",
    "Microsoft YaHei",
    "PingFang",
    "Hiragino Sans",
    "WenQuanYi",
    "SimHei",
)


def axes(ax: Axes | None, x: object = "", y: object = "", **settings: Any) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # only here, since it picks a window system

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(text(x, 60), fontfamily=fonts())
    ax.set_ylabel(text(y, 60), fontfamily=fonts())
    ax.set(**settings)
    return ax


def text(name: object, width: int = _LONGEST_NAME) -> str:
    """Return a name that fits, and in which dollar signs start no formula."""
    plain = printable(str(name))
    return (plain if cell_len(plain) <= width else set_cell_size(plain, width - 1) + "…").replace("$", r"\$")


def fonts() -> list[str]:
    """Return the usual font, and one to fall back on for Chinese, Japanese and Korean."""
    return ["sans-serif", *_cjk_font()]


@cache
def _cjk_font() -> list[str]:
    return sorted(name for name in font_manager.get_font_names() if name.startswith(_CJK_FONTS))[-1:]


def legend(ax: Axes, entries: Iterable[tuple[Any, str]], **settings: Any) -> None:
    handles, names = list(zip(*entries, strict=True)) or ((), ())
    if handles:  # given outright, since matplotlib would hide a name that starts with an underscore
        made = ax.legend(
            handles, [" "] * len(names), frameon=False, prop={"family": fonts(), "size": "small"}, **settings
        )
        for label, name in zip(made.get_texts(), names, strict=True):
            label.set_text(name)
