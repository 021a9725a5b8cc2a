"""What exporting `quick` costs in accuracy, on the last fold of some data. Writes the guide's table."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from figures import FIGURES, keep

from esc_fastai.all import load_clips, load_model, train


def measure(clips, folder):
    is_test = clips.fold == clips.fold.max()
    model, test = train(clips[~is_test], "quick"), clips[is_test]
    own = model.predict(test.path, probabilities=True)
    yield {"model": "torch", "accuracy": np.mean(own.predicted.values == test.label.values)}
    for name, int8 in {"ONNX": None, "ONNX in 8 bits": list(clips[~is_test].path)}.items():
        exported = model.export(folder / f"{name}.onnx", int8=int8)
        said = load_model(exported.path).predict(test.path, probabilities=True)
        yield {
            "model": name,
            "accuracy": np.mean(said.predicted.values == test.label.values),
            "megabytes": exported.megabytes,
            "same_class": np.mean(said.predicted == own.predicted),
            "largest_difference": np.abs(said.iloc[:, 5:] - own.iloc[:, 5:]).max(axis=None),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="what the table calls the data")
    parser.add_argument("data")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = pd.DataFrame({"data": args.name} | row for row in measure(load_clips(args.data), Path(folder)))
    keep(rows, FIGURES / "exported.csv", ["data", "model"])
    print(rows.to_string(index=False))


if __name__ == "__main__":
    main()
