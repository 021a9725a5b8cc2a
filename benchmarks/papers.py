"""Put the rows of a folder that `paper` wrote into the guide's table of the papers."""

import argparse
from pathlib import Path

import pandas as pd

TABLE = Path(__file__).parents[1] / "nbs" / "guide" / "figures" / "papers.csv"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paper", help="as given to --paper")
    parser.add_argument("data", help="what the table calls the data")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    rows = pd.read_csv(args.folder / "paper.csv")
    rows.insert(0, "data", args.data)
    rows.insert(0, "paper", args.paper)
    table = pd.concat([*([pd.read_csv(TABLE)] if TABLE.exists() else []), rows])
    names = table.columns.intersection(["paper", "data", "table", "strategy", "row"])
    table.drop_duplicates(names, keep="last").to_csv(TABLE, index=False)


if __name__ == "__main__":
    main()
