"""Carries scikit-learn's configuration to other threads."""

from collections.abc import Callable
from typing import Any

import attrs
import sklearn


@attrs.frozen(eq=False)
class Configured:
    """A function that keeps the caller's `sklearn.set_config` on other threads, each of which has its own."""

    function: Callable[..., Any]
    config: dict[str, Any] = attrs.field(factory=sklearn.get_config)

    def __call__(self, *arguments: Any) -> Any:
        if sklearn.get_config() == self.config:
            return self.function(*arguments)
        with sklearn.config_context(**self.config):
            return self.function(*arguments)
