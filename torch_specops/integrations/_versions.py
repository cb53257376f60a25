"""Which releases of an engine an adapter fits."""

import importlib
import re
from typing import NamedTuple

Release = tuple[int, int]


class Releases(NamedTuple):
    """The (major, minor) releases of `package` from `first` to `last`, or with no end if that is None."""

    package: str
    first: Release
    last: Release | None

    def installed(self) -> str:
        # Not the distribution's metadata: builds for other devices install the same package under other names.
        return str(getattr(importlib.import_module(self.package), "__version__", "unknown"))

    def include_installed(self) -> bool:
        numbers = re.match(r"(\d+)\.(\d+)", self.installed())
        if numbers is None:
            return False
        release = int(numbers[1]), int(numbers[2])
        return self.first <= release <= (self.last or release)

    def require(self, feature: str, advice: str) -> None:
        if not self.include_installed():
            raise RuntimeError(f"torch-specops: {feature} needs {self}, but {self.installed()} is installed. {advice}")

    def __str__(self) -> str:
        first = "{}.{}".format(*self.first)
        if self.last is None:
            return f"{self.package} {first} or newer"
        return f"{self.package} {first}" + ("" if self.last == self.first else " to {}.{}".format(*self.last))
