from tests.files.conftest import read, small_blocks

__all__ = ["read", "small_blocks"]
