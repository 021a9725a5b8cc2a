"""Put the figures of a folder that `cv` or `evaluate` wrote into the guide's table of the general recipes."""

import argparse

import numpy as np
from figures import FIGURES, keep

from esc_fastai.all import load_result


def calibration_error(predictions, bins=10):
    """The expected calibration error: the gap between confidence and accuracy, in bins of equal width."""
    gaps = predictions.confidence - (predictions.label == predictions.predicted)
    return gaps.groupby(np.ceil(predictions.confidence * bins)).sum().abs().sum() / len(predictions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="what the table calls the data")
    parser.add_argument("folders", nargs="+")
    args = parser.parse_args()
    rows = []
    for result in map(load_result, args.folders):
        task = result.folds[0].task["type"]
        low, high = result.intervals.loc[
            {"Single": "accuracy", "Multi": "mean_average_precision", "Events": "segment_f1"}[task]
        ]
        row = {
            "data": args.data,
            "recipe": result.model_name,
            "task": task,
            "score": result.score,
            "low": low,
            "high": high,
        }
        row |= {name: result.metrics.get(name) for name in ("events_found", "false_alarms_per_hour")}
        row["seconds"] = result.metrics["seconds"]
        rows.append(row | {"calibration_error": calibration_error(result.predictions) if task == "Single" else None})
    keep(rows, FIGURES / "general.csv", ["data", "recipe"])


if __name__ == "__main__":
    main()
