"""Runs stages 1 and 2 on small data frames."""

from itertools import count
from types import SimpleNamespace

import pytest

from fullcount import storage
from fullcount.params.selection import Selection
from fullcount.tables.arguments import stage_arguments
from fullcount.tables.census import prepare_census
from fullcount.tables.loading import load_survey
from fullcount.tables.survey import prepare_survey


@pytest.fixture
def stages(tmp_path):
    """Each result goes through storage, as it does in a workspace."""
    numbers = count()

    def folder():
        (made := tmp_path / str(next(numbers))).mkdir()
        return made

    def stored(result, home=None):
        storage.write(result, home := home or folder())
        return storage.read(type(result), home)

    def saved(frame, name):
        path = folder() / name
        (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
        return path

    def run(linked, census=None, kinds=("parquet", "parquet"), data=(), **settings):
        files = {"linked": saved(linked, f"linked.{kinds[0]}")}
        if census is not None:
            files["census"] = saved(census, f"census.{kinds[1]}")
        defaults = {"exercise": "person-undercoverage", "main_effects": {"forced": ["tenure"]}}
        arguments = stage_arguments(Selection(**defaults | settings, data=files | dict(data)))
        loaded = stored(load_survey(arguments.linked))
        survey = stored(prepare_survey(loaded, arguments.recipe, arguments.design))
        if census is not None:
            census = stored(prepare_census(arguments.census, survey, home := folder()), home)
        return SimpleNamespace(arguments=arguments, loaded=loaded, survey=survey, census=census)

    return run
