"""The faults that fullcount reports. No message holds a value from a record."""

from typing import Any


class FullcountError(Exception):
    """Base of every error that fullcount raises on purpose."""


class InputError(FullcountError, ValueError):
    """Something the user can put right. The command line prints it and exits with 2."""


class ParameterError(InputError):
    """A parameter, formula or rule is wrong."""


class DataError(InputError):
    """The data cannot be used as they are.

    `details` may be a data frame of the values that the message withholds. It belongs in the
    workspace, and nowhere else.
    """

    details: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave `details` behind when Dask sends the error, or Prefect stores it."""
        state = {name: value for name, value in vars(self).items() if name != "details"}
        return type(self), self.args, state


class SeparationError(DataError):
    """Some terms predict the outcome perfectly, so no finite estimate exists.

    `terms` are the terms involved, `cells` the cells with a single outcome (there may be
    none), and `kind` is "complete" or "quasi_complete".
    """

    def __init__(
        self,
        message: str,
        terms: tuple[str, ...] = (),
        cells: tuple[str, ...] = (),
        kind: str = "quasi_complete",
    ) -> None:
        super().__init__(message)
        self.terms = terms
        self.cells = cells
        self.kind = kind


class ConvergenceError(FullcountError):
    """An optimiser stopped short of the maximum."""


class StorageError(InputError):
    """A stored result is damaged, or comes from a newer release."""


class DamagedError(StorageError):
    """A record in the workspace cannot be read, whatever the release."""
