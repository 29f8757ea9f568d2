"""Carries scikit-learn's configuration, and limits on BLAS and OpenMP, to other threads."""

import contextlib
from collections.abc import Callable
from typing import Any

import attrs
import sklearn

from ensemble_kit.jit.library_threads import limit_libraries


@attrs.frozen(eq=False)
class Configured:
    """A function that keeps the caller's `sklearn.set_config` on other threads, each of which has its own."""

    function: Callable[..., Any]
    openmp_threads: int | None = None  #: with a number, BLAS is held to one thread too; None limits neither
    config: dict[str, Any] = attrs.field(factory=sklearn.get_config)

    def __call__(self, *arguments: Any) -> Any:
        with limit_libraries(self.openmp_threads) if self.openmp_threads else contextlib.nullcontext():
            if sklearn.get_config() == self.config:
                return self.function(*arguments)
            with sklearn.config_context(**self.config):
                return self.function(*arguments)
