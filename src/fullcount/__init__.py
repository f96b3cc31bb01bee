"""fullcount: census figures fit to publish, with honest errors.

Names load on first use, so importing the package costs next to nothing.
"""

from importlib import import_module
from typing import Any

_SUBJECTS = ("accuracy", "proxy")
_HOMES = {
    "DataError": "errors",
    "FullcountError": "errors",
    "ImputationModel": "imputation.model",
    "LogLinearImputer": "imputation.classifiers",
    "NetworkImputer": "imputation.classifiers",
    "impute": "imputation.direct",
    "ParameterError": "errors",
    "SeparationError": "errors",
    "Model": "models.model",
    "calibration": "diagnostics.goodness",
    "fit": "models.regression",
    "goodness_of_fit": "diagnostics.goodness",
    "load": "models.model",
    "open_branch": "workspace.opened",
    "run": "flows.files",
    "stepwise": "models.regression",
    "term_tests": "models.regression",
}

__all__ = [*_HOMES, *_SUBJECTS]


def __getattr__(name: str) -> Any:
    if name in _SUBJECTS:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
