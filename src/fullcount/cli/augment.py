"""`fullcount augment`."""

from fullcount.cli import frame
from fullcount.flows import server


def augment(
    file: frame.ParameterFile,
    /,
    *,
    branch: frame.BranchName = None,
    parent: frame.ParentName = None,
    overrides: frame.Overrides = (),
    options: frame.Options = frame.DEFAULTS,
) -> frame.Answer:
    """Augment a survey with respondents' reports on people whom it did not reach."""
    server.start()
    from fullcount.params.augmentation import Augmentation

    parameters = frame.read_parameters(Augmentation, file, overrides, options, parent, "augment")
    from fullcount.flows.augment import augment

    made = augment(parameters, options.workspace, branch or "augment", parent)
    sizes = ", ".join(
        f"{size:,.0f} {name}" for name, size in made.summary["effective_sizes"].items()
    )
    lines = [
        *(f"{name.capitalize()}: {status}" for name, status in made.summary["assumptions"].items()),
        f"Effective size: {sizes}",
        *(f"{name.capitalize():<8} {made.folder / file}" for name, file in made.files.items()),
        f"Report   {made.report}",
    ]
    return frame.Answer(made.answer(), lines)
