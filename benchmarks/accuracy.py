"""Measure the results page's tables of the recipes that general.py and papers.py do not cover."""

import argparse
import tempfile

from figures import FIGURES, keep
from timing import timed

from esc_fastai.all import cross_validate, eann_recipe, eann_table, get_recipe, indoor_clips, load_clips

DENSENET = {"arch": "densenet121.ra_in1k"}
BASELINES = ("ann", "cat-cnn", "conv1d", "mean-knn", "mean-tree", "mean-forest", "mean-svm")
RUNS = {  # Each dataset's recipes and their settings
    "ESC-10": [
        *(("tuned", DENSENET | {"seed": seed}) for seed in (21, 22)),  # Neither seed was used in tuning
        ("strategy2", DENSENET),
        ("strategy1", DENSENET),
        *((recipe, {}) for recipe in BASELINES),
    ],
    "UrbanSound8K": [("tuned", DENSENET | {"seed": 21})],
    "indoor": [(recipe, {}) for recipe in [*eann_table(3), eann_recipe(masks=True)]],
}


def measure(clips, recipe, settings):
    seconds, result = timed(lambda _: cross_validate(clips, recipe, **settings))
    return {
        "settings": " ".join(f"{name}={value}" for name, value in settings.items()),
        "accuracy": result.metrics["accuracy"],
        "spread": result.fold_metrics.accuracy.std(),
        "seconds": round(seconds, 1),
        "clips": len(clips),
        "cpu": result.hardware["cpu"],
        "precision": result.hardware["training_precision"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--esc10", help="ESC-10, by name or as a folder")
    parser.add_argument("--us8k", help="UrbanSound8K, of which folds 1 and 2 are used")
    parser.add_argument("--indoor", nargs="+", help="ESC-50, or parts of it, for the indoor set. It needs --us8k")
    parser.add_argument("--only", nargs="+", default=[""], help="beginnings of recipe names")
    args = parser.parse_args()
    datasets = {}
    if args.esc10:
        datasets["ESC-10"] = load_clips(args.esc10)
    if args.us8k:
        datasets["UrbanSound8K"] = load_clips(args.us8k).query("fold <= 2")
    if args.indoor:
        datasets["indoor"] = indoor_clips(args.indoor, args.us8k)
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        for data, clips in datasets.items():
            for recipe, settings in RUNS[data]:
                if (name := get_recipe(recipe).name).startswith(tuple(args.only)):
                    row = {"data": data, "recipe": name} | measure(clips, recipe, settings)
                    print(row, flush=True)
                    keep([row], FIGURES / "accuracy.csv", ["data", "recipe", "settings"])


if __name__ == "__main__":
    main()
