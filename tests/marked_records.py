"""Simulated records with a marker wherever a value must not be shown."""

import base64
import re

import numpy as np
import yaml
from estimation_cases import people

MARK = "Quillon"
SELECTION = {
    "exercise": "custom",
    "data": {"linked": "linked.csv", "census": "census.csv", "outcome": "counted", "id": "id"},
    "design": {"cluster": "cluster", "area": "area", "household": "household"},
    "main_effects": {"forced": ["tenure", "age"], "candidates": ["x", "job"], "continuous": ["x"]},
    "cross_validation": {"folds": 2, "grid": [0.01]},
    "variance": {"replicates": 10},
    "domains": [["area"], ["faith"], ["area", "tenure"]],
}
IMPUTATION = {
    "data": {"survey": "sample.csv", "register": "census.csv", "id": "id"},
    "target": "answer",
    "predictors": ["tenure", "area"],
    "subgroup": "job",
    "design": {"cluster": "cluster", "strata": ["area"]},
    "domains": [["faith"], ["area", "tenure"]],
    "methods": {"compare": ["loglinear", "hot_deck"]},
    "cross_validation": {"folds": 2, "draws": 3},
    "variance": {"replicates": 4},
    "accuracy": {"replicates": 50, "imputations": 2},
}


def marked_people():
    """Every identifier is marked. So is a rare level of each column, and area A1 fits badly."""
    frame, random = people(4000, areas=5), np.random.default_rng(1)
    frame["household"] = f"{MARK}-home-" + (frame["id"] // 2).astype(str)
    for name in ("id", "cluster"):
        frame[name] = f"{MARK}-{name}-" + frame[name].astype(str)
    for name in ("job", "faith", "answer"):
        frame[name] = random.choice([f"{name} a", f"{name} b"], len(frame))
    failed = (frame["area"] == "A1") & (frame["age"] == "young")
    frame.loc[failed, "counted"] = (random.random(failed.sum()) < 0.25).astype(int)
    for start, name in enumerate(("tenure", "faith", "answer")):
        rows = 40 + 200 * np.arange(8) + start
        frame.loc[rows, [name, "counted"]] = [[f"{MARK}-{name}", n % 2] for n in range(8)]
    frame.loc[[7, 8, 9], ["job", "counted"]] = f"{MARK}-job", 1
    frame.loc[:3, ["area", "cluster"]] = f"{MARK}-area", f"{MARK}-alone"
    frame.loc[:3, "counted"] = [0, 1, 0, 1]
    return frame


def leaks(text, mark=MARK):
    """Each place where the marker stands, in the text or in a picture embedded in it."""
    pictures = re.findall(r"svg\+xml;base64,([\w+/=]+)", text)
    text = " ".join([text, *(base64.b64decode(picture).decode() for picture in pictures)])
    found = re.finditer(mark, text, re.IGNORECASE if mark == MARK else 0)
    return [text[max(match.start() - 80, 0) : match.end() + 40] for match in found]


def write_marked(folder):
    """Write the records, and the parameter files of a selection, an imputation and a release."""
    frame = marked_people()
    frame.to_csv(folder / "linked.csv", index=False)
    census = frame.drop(columns=["counted", "correct", "answer"])
    census.loc[3990:3992, "area"] = f"{MARK}-unsampled"
    census.to_csv(folder / "census.csv", index=False)
    frame[["id", "answer"]][:2000].to_csv(folder / "sample.csv", index=False)
    release = {
        "exercises": {"undercoverage": "select.yaml"},
        "estimate": {key: SELECTION[key] for key in ("domains", "variance")},
        "imputation": "impute.yaml",
    }
    for name, content in {"select": SELECTION, "impute": IMPUTATION, "release": release}.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(content))
    return folder
