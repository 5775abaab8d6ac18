"""How thorough a run is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """Each field is the option of `python -m bench` with that name."""

    scale: float
    device: str | None
    peers: str
    quick: bool
    repeats: int
    processes: int
    budget: float
    patience: float
