"""NumPy, imported when first used. That takes longer than the kernel needs for 500 MB of files."""

from typing import TYPE_CHECKING, Any

__all__ = ["np"]


class _NumPy:
    def __getattr__(self, name: str) -> Any:
        import numpy

        setattr(self, name, found := getattr(numpy, name))
        return found


if TYPE_CHECKING:
    import numpy as np
else:
    np = _NumPy()
