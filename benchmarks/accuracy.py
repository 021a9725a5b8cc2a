"""Measure the rows of the results page that general.py and papers.py lack. Rows that are there already are skipped."""

import argparse
import os
import tempfile
import time

import pandas as pd
from figures import FIGURES

from esc_fastai.all import RECIPES, cross_validate, eann_table, get_recipe, indoor_clips, load_clips, restyle

TABLE = FIGURES / "accuracy.csv"
# What keeps the slowest recipes within reach of two CPU cores
SHORTENED = {
    "tuned": {"arch": "densenet121.ra_in1k"},
    "strategy1": {"arch": "densenet121.ra_in1k"},
    "strategy2": {"arch": "densenet121.ra_in1k"},
    "na1": {"arch": "resnet18.a1_in1k", "epochs": 1, "lr": 3e-3, "size": (64, 128)},
    "eann": {"epochs": 3},
}
ELSEWHERE = ("quick", "default", "audioset", "na2", "mfcc-", "gtcc-", "nbacf-")  # Beginnings of names
SEEDS = {"tuned": [{"seed": 21}, {"seed": 22}]}  # Neither was used in tuning


def runs(args):
    if args.esc10:
        clips = load_clips(args.esc10)
        for name in [name for name in RECIPES if not name.startswith(ELSEWHERE)]:
            for seed in SEEDS.get(name, [{}]):
                yield "ESC-10", clips, name, SHORTENED.get(name, {}) | seed
    if args.us8k:
        clips = load_clips(args.us8k).query("fold <= 2")
        yield "UrbanSound8K", clips, "tuned", SHORTENED["tuned"] | SEEDS["tuned"][0]
    if args.indoor:
        clips = indoor_clips(args.indoor, args.us8k, args.screams)
        for recipe in [*eann_table(3), *eann_table(7, noise_folder=args.noise)]:
            yield "indoor", clips, recipe, {"epochs": 30 if len(recipe.views.train) == 1 else 3}


def measure(clips, recipe, seed):
    with tempfile.TemporaryDirectory() as os.environ["ESC_FASTAI_CACHE"]:
        began = time.perf_counter()
        result = cross_validate(clips, recipe, seed=seed)
        seconds = time.perf_counter() - began
    figures = {key: result.metrics[key] for key in ("accuracy", "example_accuracy", "f1", "specificity")}
    figures["spread"] = result.fold_metrics.accuracy.std()
    extra = {"seconds": round(seconds, 1), "clips": len(clips), "cpu": result.hardware["cpu"]}
    extra["precision"] = result.hardware["training_precision"]
    return {key: round(float(value), 4) for key, value in figures.items()} | extra


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--esc10", help="ESC-10, by name or as a folder")
    parser.add_argument("--us8k", help="UrbanSound8K, of which folds 1 and 2 are used")
    parser.add_argument("--indoor", nargs="+", help="ESC-50, or parts of it, for the indoor set")
    parser.add_argument("--screams", help="a folder of screams for the indoor set")
    parser.add_argument("--noise", help="a folder of background noises for the indoor set")
    parser.add_argument("--only", nargs="+", default=[""], help="beginnings of recipe names")
    args = parser.parse_args()
    rows = pd.read_csv(TABLE, keep_default_na=False).to_dict("records") if TABLE.exists() else []
    for data, clips, recipe, settings in runs(args):
        recipe = get_recipe(recipe, **{key: value for key, value in settings.items() if key not in ("seed", "size")})
        if "size" in settings:
            recipe = get_recipe(recipe, view=restyle(recipe.views, size=settings["size"]))
        key = {"data": data, "recipe": recipe.name, "settings": " ".join(f"{k}={v}" for k, v in settings.items())}
        if recipe.name.startswith(tuple(args.only)) and not any(key.items() <= row.items() for row in rows):
            rows.append(key | measure(clips, recipe, settings.get("seed", 0)))
            print(rows[-1], flush=True)
            pd.DataFrame(rows).to_csv(TABLE, index=False)


if __name__ == "__main__":
    main()
