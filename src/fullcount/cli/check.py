"""`fullcount check`."""

from fullcount.cli import frame


def check(
    file: frame.ParameterFile,
    /,
    *,
    overrides: frame.Overrides = (),
    options: frame.Options = frame.DEFAULTS,
) -> frame.Answer:
    """Check any command's parameter file and its data contracts. Nothing is fitted or kept."""
    from fullcount.params.kinds import kind_of, read_any

    kind = kind_of(file)
    parameters, alternatives = read_any(kind, file, overrides)
    from fullcount.data_contracts.preflight import preflight

    passed = preflight([parameters, *alternatives.values()], options.workspace)
    contracts = [{"suite": found.suite, "checks": len(found.checks)} for found in passed]
    lines = [
        f"passed  parameters of `fullcount {kind}`",
        *(f"passed  alternative {name}" for name in alternatives),
        *(f"passed  contract {found.suite} ({len(found.checks)} checks)" for found in passed),
    ]
    data = {"command": kind, "ok": True, "alternatives": list(alternatives), "contracts": contracts}
    return frame.Answer(data, lines)
