"""Impute many simulated registers, and compare the tables with the truth.

Reports the bias with and without the survey weights, the coverage of the 95% intervals, and the
draw's share of the error under balanced and independent draws.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import fullcount as fc
from fullcount.simulation.register import register_parameters, write_register

DOMAINS = [["citizenship"], ["sex", "age_class"], ["province"]]
SMALL = 100  # true counts below this are shown apart: the survey holds about five of them


def one_run(folder, seed, options):
    write_register(folder, options.people, options.fraction, seed)
    given = register_parameters(quick=True) | {"seed": seed}
    given["domains"] = [*DOMAINS, *[["municipality"]] * options.municipalities]
    given["data"] |= {name: folder / given["data"][name] for name in ("survey", "register")}
    given["methods"]["compare"] = options.methods
    given["alignment"] = {"enabled": not options.no_alignment}
    given["cross_validation"] = {"draws": 1}
    given["variance"] = {"replicates": options.replicates, "seeds": 0}
    result = fc.impute(given, folder / "weighted")
    given["data"]["weight"], given["variance"]["replicates"] = None, 2
    given["methods"]["compare"], given["cross_validation"]["folds"] = [result.comparison.method], 2
    unweighted = fc.impute(given, folder / "unweighted").estimates.tables["overall"]

    people = pd.read_parquet(folder / "register.parquet")
    people["education"] = pd.read_parquet(folder / "register_truth.parquet").education
    rows = []
    for name, by in result.model.scheme.tables.items():
        keys, table = [*by, "education"], result.estimates.tables[name]
        true = people[keys].astype(str).value_counts().rename("true").reset_index()
        rows.append(table.astype(dict.fromkeys(keys, str)).merge(true, "left").assign(table=name))
    rows[0]["unweighted"] = unweighted.estimate
    return pd.concat(rows).fillna({"true": 0}), result.estimates.draws, result.comparison.method


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--people", type=int, default=100_000)
    parser.add_argument("--fraction", type=float, default=0.05)
    parser.add_argument("--replicates", type=int, default=30)
    parser.add_argument("--methods", nargs="+", help="by default the comparison chooses")
    parser.add_argument("--no-alignment", action="store_true")
    parser.add_argument("--municipalities", action="store_true", help="add a table of small areas")
    options = parser.parse_args()
    runs = []
    for seed in range(options.runs):
        with TemporaryDirectory() as folder:
            runs.append(one_run(Path(folder), seed, options))
    tables, draws, chosen = zip(*runs, strict=True)
    cells = pd.concat(tables)
    print("Chosen:", pd.Series(chosen).value_counts().to_dict())

    overall = cells[cells.table == "overall"]
    errors = overall[["estimate", "unweighted"]].sub(overall.true, axis=0) * 100 / options.people
    bias = errors.groupby(overall.education.to_numpy(), sort=False).agg(["mean", "sem"])
    print("\nBias of each class's share in percentage points, with its standard error")
    print(bias.rename(columns={"estimate": "weighted"}).round(3))

    cells = cells[cells.standard_error > 0]  # the rest are structural zeros
    cells["covered"] = 100 * cells.true.between(cells.lower, cells.upper)
    cells["count"] = cells.expected.ge(SMALL).map({True: f"{SMALL} or more", False: "fewer"})
    print("\nCoverage of the 95% intervals, in %")
    print(cells.pivot_table("covered", "table", "count", margins=True, sort=False).round(1))

    print("\nThe draw's share of the squared error, in %")
    print((100 * pd.concat(draws).pivot_table("share_of_error", "table", "rule")).round(3))


if __name__ == "__main__":
    main()
