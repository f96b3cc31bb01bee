"""Proxy reports: augmenting a survey, and distances between distributions."""

from fullcount.params.augmentation import Plan
from fullcount.proxy.added import added_value, added_value_test
from fullcount.proxy.augmentation import Augmented, augment
from fullcount.proxy.distances import affinity, binned, hellinger
from fullcount.proxy.expansion import compare_fits, px_em
from fullcount.proxy.kraft import kraft_errors, kraft_sample_size, kraft_test

__all__ = [
    "Augmented",
    "Plan",
    "added_value",
    "added_value_test",
    "affinity",
    "augment",
    "binned",
    "compare_fits",
    "hellinger",
    "kraft_errors",
    "kraft_sample_size",
    "kraft_test",
    "px_em",
]
