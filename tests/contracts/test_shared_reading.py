"""A command's checkpoints and stages share one parse of a file that is slow to read."""

from collections import Counter

import pyreadstat
import pytest
import yaml
from marked_records import IMPUTATION, SELECTION, marked_people


@pytest.mark.parametrize(
    ("words", "parameters", "files"),
    [
        (["select", "--stages=1-2"], SELECTION, ["linked", "census"]),
        (["check"], IMPUTATION, ["survey", "register"]),
    ],
)
def test_no_column_is_parsed_twice(cli, tmp_path, monkeypatch, words, parameters, files):
    frame, parsed, read = marked_people(), Counter(), pyreadstat.read_sav
    data = parameters["data"] | {name: f"{name}.sav" for name in files}
    for name in files:
        kept = frame.drop(columns="answer") if name == "register" else frame
        pyreadstat.write_sav(kept, tmp_path / data[name])
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(parameters | {"data": data}))

    def counted(path, **options):
        parsed.update((path, column) for column in options.get("usecols", ["(the header)"]))
        return read(path, **options)

    monkeypatch.setattr(pyreadstat, "read_sav", counted)
    done = cli(*words, tmp_path / "p.yaml", "--workspace", tmp_path / "workspace")
    assert done.status == 0, done.stderr
    assert len(parsed) > 8
    assert set(parsed.values()) == {1}
