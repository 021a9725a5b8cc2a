"""How the general recipes hold on other devices, and what their confidence is worth. Writes the guide's table."""

import argparse
import warnings

import numpy as np
from figures import FIGURES, keep

from esc_fastai.all import OTHER, EscWarning, Sound, load_audio, load_clips, train


def in_hiss(sound, dbfs, rng, seconds=0):
    pause = max(0, round(seconds * sound.sr) - len(sound)) // 2
    samples = np.pad(sound.samples, pause)
    return Sound(samples + rng.normal(0, 10 ** (dbfs / 20), len(samples)).astype(np.float32), sound.sr)


CONDITIONS = {
    "clean": lambda sound, rng: sound,
    "at 8 kHz": lambda sound, rng: sound.resample(8000),
    "in hiss": lambda sound, rng: in_hiss(sound, -50, rng),
    "amid 9 s of hiss": lambda sound, rng: in_hiss(sound, -60, rng, seconds=9),
}


def measure(clips, recipe, strangers, background):
    rng, right = np.random.default_rng(0), {name: [] for name in CONDITIONS}
    for fold, test in clips.groupby("fold"):
        model, sounds = train(clips[clips.fold != fold], recipe), [load_audio(path) for path in test.path]
        for name, change in CONDITIONS.items():
            said = model.predict([change(sound, rng) for sound in sounds]).predicted
            right[name] += list(said == test.label.to_numpy())
    row = {"recipe": recipe} | {name: np.mean(answers) for name, answers in right.items()}
    row["strangers over 0.9"] = (model.predict(strangers).confidence > 0.9).mean()
    row["background as other"] = (model.predict(background, window=5).predicted == OTHER).mean()
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("esc10", help="ESC-10, by name or as a folder")
    parser.add_argument("strangers", help="labelled clips of other classes, of which five a class are used")
    parser.add_argument("--except", dest="known", nargs="*", default=[], help="its classes that ESC-10 has too")
    parser.add_argument("--background", required=True, help="a folder of long recordings of none of the classes")
    parser.add_argument("--recipes", nargs="+", default=["quick", "default"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", EscWarning)
    others = load_clips(args.strangers)
    strangers = others[~others.label.isin(args.known)].groupby("label").head(5)
    for recipe in args.recipes:
        row = measure(load_clips(args.esc10), recipe, strangers, args.background)
        keep([row], FIGURES / "robustness.csv", ["recipe"])
        print(row, flush=True)


if __name__ == "__main__":
    main()
