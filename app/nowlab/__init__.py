"""nowlab: an online soft-sensor service."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nowlab.notebook.sensor import SoftSensor

__all__ = ["SoftSensor"]


def __getattr__(name: str) -> Any:
    """Returns `SoftSensor`, which is imported only on first use since it loads the numerics."""
    if name != "SoftSensor":
        raise AttributeError(f"module 'nowlab' has no attribute {name!r}")
    from nowlab.runtime.cpu_features import require_polars

    require_polars()
    from nowlab.notebook.sensor import SoftSensor

    return SoftSensor


def __dir__() -> list[str]:
    return [*globals(), *__all__]
