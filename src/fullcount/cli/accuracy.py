"""`fullcount accuracy`."""

from fullcount.cli import frame
from fullcount.flows import server


def accuracy(
    file: frame.ParameterFile,
    /,
    *,
    branch: frame.BranchName = None,
    parent: frame.ParentName = None,
    overrides: frame.Overrides = (),
    options: frame.Options = frame.DEFAULTS,
) -> frame.Answer:
    """Measure the bias and variance of figures counted from a classifier or an imputer."""
    server.start()
    from fullcount.params.accuracy import Accuracy

    parameters = frame.read_parameters(Accuracy, file, overrides, options, parent, "accuracy")
    from fullcount.flows.accuracy import accuracy

    made = accuracy(parameters, options.workspace, branch or "accuracy", parent)
    return frame.Answer(made.answer(), [made.summary["recommendation"], f"Report  {made.report}"])
