"""The accuracy of an imputation, from its out-of-fold matrices for each domain."""

from fullcount.accuracy.assessment import Assessment, assess_tallies
from fullcount.accuracy.tallies import Tally
from fullcount.imputation.confusion import Confusions
from fullcount.params.accuracy import Standards
from fullcount.seeds import DEFAULT_SEED


def assess_imputation(
    confusions: Confusions, standards: Standards | None = None, seed: int = DEFAULT_SEED
) -> Assessment:
    """Assess the imputed records' shares. Observed records add no error, and are left out.

    The survey is a probability sample of the register, so calibration gives the true shares. It
    is reweighted to the imputed records' mix of labels, since they are not the whole register.
    """
    standards = standards or Standards()
    if standards.basis == "auto":
        standards = standards.model_copy(update={"basis": "calibration"})
    tallies = [Tally(table.by, table.confusion, table.classified) for table in confusions.tables]
    return assess_tallies(tallies, standards, seed)
