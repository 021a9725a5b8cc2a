"""Run `esc-fastai paper`, and put its rows, with the command, in the guide's table of the papers."""

import argparse
import shlex
from pathlib import Path

import pandas as pd
from figures import FIGURES, keep
from timing import COMMAND, run


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options are passed on.", allow_abbrev=False)
    parser.add_argument("run", help="the name by which the results page asks for these rows")
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a folder, from which a stopped run resumes")
    args, options = parser.parse_known_args()
    print(run(COMMAND, "paper", args.data, *options, "--out", args.out))
    command = shlex.join(["esc-fastai", "paper", args.data.name, *options, "--out", args.run])
    rows = pd.read_csv(args.out / "paper.csv").assign(run=args.run, command=command)
    keep(rows, FIGURES / "papers.csv", ["run", "table", "row"])


if __name__ == "__main__":
    main()
