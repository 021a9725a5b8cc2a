"""The pipeline that tutorials teach: librosa, specshow and savefig per clip, then a stock vision_learner."""

import argparse
import json
import time
from pathlib import Path

import librosa
import librosa.display
import matplotlib
import matplotlib.pyplot as plt
import numpy as np

matplotlib.use("agg")


def trimmed(path):
    return librosa.effects.trim(librosa.load(path)[0], top_db=40)[0]


def log_step(values, offset, divisor):
    return (librosa.power_to_db(values, ref=np.max) + offset) / divisor


def mel(wave):
    return librosa.feature.melspectrogram(y=wave, sr=22050)


def save(tiles, target):
    figure = plt.figure(figsize=(2.18, 1.05), dpi=100)
    for row, tile in enumerate(reversed(tiles)):
        axes = figure.add_axes((0, row / len(tiles), 1, 1 / len(tiles)))
        axes.set_axis_off()
        librosa.display.specshow(tile, ax=axes, cmap="magma")
    target.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(target)
    plt.close(figure)
    return target


def log_mel_pictures(files, out):
    return [save([log_step(mel(trimmed(f)), 60, 10)], out / f.parent.name / f"{f.stem}.png") for f in files]


def na2_pictures(files, out):
    rng, made = np.random.default_rng(0), []
    for file in files:
        wave = trimmed(file)
        tiles = {"Mel": mel(wave)}
        copies = {
            "TS": librosa.effects.time_stretch(wave, rate=0.8),
            "WN": wave + rng.normal(0, 0.005, len(wave)).astype(np.float32),
        }
        for name, copy in copies.items():
            values = mel(copy)
            for level, offset, divisor in [("LM", 60, 10), ("L2M", 10, 40), ("L3M", 60, 10)]:
                values = tiles[f"{name}-{level}"] = log_step(values, offset, divisor)
        pairs = [("Mel", name) for name in list(tiles)[1:]] + [(f"TS-{n}", f"WN-{n}") for n in ("LM", "L2M", "L3M")]
        for top, bottom in pairs:
            made.append(save([tiles[top], tiles[bottom]], out / file.parent.name / f"{file.stem}.{top}+{bottom}.png"))
    return made


def learner(pictures, fold, arch):
    from fastai.vision.all import CategoryBlock, DataBlock, FuncSplitter, ImageBlock, accuracy, parent_label, set_seed
    from fastai.vision.learner import vision_learner

    set_seed(0)
    splitter = FuncSplitter(lambda picture: picture.name.startswith(f"{fold}-"))
    block = DataBlock(blocks=(ImageBlock, CategoryBlock), get_y=parent_label, splitter=splitter)
    return vision_learner(block.dataloaders(pictures, bs=32), arch, metrics=accuracy)


def run_fold(pictures, fold, arch, strategy, epochs):
    learn = learner(pictures, fold, arch)
    with learn.no_bar(), learn.no_logging():
        if strategy == 1:
            learn.fit(epochs, 1e-4)
        else:
            learn.fit_one_cycle(epochs, 3e-3)
            learn.unfreeze()
            learn.fit_one_cycle(epochs, slice(1e-5, 1e-3))
    return float(learn.recorder.values[-1][-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--folds", type=int, nargs="*", default=[], help="without folds, only the pictures are made")
    parser.add_argument("--arch", default="densenet121.ra_in1k")
    parser.add_argument("--strategy", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=7)
    parser.add_argument("--na2", action="store_true", help="nine pictures a clip, in place of one")
    args = parser.parse_args()
    made = (na2_pictures if args.na2 else log_mel_pictures)(sorted(args.data.glob("*/*.ogg")), args.out)
    for number in args.folds:
        began = time.perf_counter()
        score = run_fold(made, number, args.arch, args.strategy, args.epochs)
        print(json.dumps({"fold": number, "accuracy": score, "seconds": time.perf_counter() - began}), flush=True)
