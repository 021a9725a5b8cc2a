"""Time every feature, recipe and command on a little data, on ESC-10, and on ten times that at other rates and lengths.

`growth` is the time on the large set over the time on ESC-10, divided by how many times more audio it has. Work that
grows in line with the audio gives 1, and work in line with the number of clips gives 1.2.
"""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import timm
from figures import keep
from safetensors.torch import save_file
from timing import COMMAND, run, timed

import esc_fastai.all as esc
from esc_fastai.core.work import do_each

FEATURES = """Mel LogMel L2M L3M SpectralContrast Chroma ZeroCrossing Tonnetz MFCC SpectralCentroid SpectralRolloff
    LinLogMFCC Gammatone GTCC NBACF""".split()  # noqa: SIM905
STEPS = "Trim PreEmphasis ReduceNoise TimeStretch PitchShift TimeShift Gain WhiteNoise BackgroundNoise".split()  # noqa: SIM905
LIKE_QUICK = ("default", "audioset")  # On one tiny backbone, these do the same work
COMMANDS = [
    "images DATA --out OUT",
    "check DATA",
    "predict MODEL DATA",
    "predict MODEL DATA --window 2",
    "evaluate MODEL DATA",
    "train DATA --recipe mean-svm --out OUT",
    "cv DATA --recipe mean-svm --out OUT",
    "audit DATA --recipe mean-svm --out OUT",
    "paper DATA --paper urban --row mean-svm --epochs 1 --out OUT",
    "train DATA --task events --recipe quick --arch ARCH --weights WEIGHTS --out OUT",
    "detect DETECTOR DATA",
    "detect ONNX DATA",
    "export DETECTOR --int8 DATA --out FILE",
]


def small_set(clips, folder):
    for number, (path, label) in enumerate(zip(clips.path, clips.label, strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / label / f"{number}.ogg")
    return folder


def large_set(clips, folder):
    """Ten different sounds from each clip, 0.5 to 8 s long, at 8 to 96 kHz, as FLAC and WAV."""
    rng = np.random.default_rng(0)
    for path, label in zip(clips.path, clips.label, strict=True):
        (folder / label).mkdir(parents=True, exist_ok=True)
        source = esc.load_audio(path).samples
        for take in range(10):
            sr, speed = int(rng.choice([8000, 16000, 32000, 48000, 96000])), rng.integers(-30, 30)
            sound = esc.Sound(source, 44100 + 441 * int(speed)).resample(sr)
            samples = np.resize(sound.samples, int(rng.uniform(0.5, 8) * sr)).clip(-1, 1)
            soundfile.write(folder / label / f"{Path(path).stem}-{take}x.{'wav' if take % 3 else 'flac'}", samples, sr)
    return folder


def jobs(model, detector, short):
    def each(function, data, out):
        do_each(lambda path: len(function(esc.load_audio(path))), esc.audio_files(data))

    def train(name, data, out):
        esc.train(data, name, **{key: value for key, value in short.items() if esc.RECIPES[name].accepts(key)})

    def command(words, data, out):
        names = {"DATA": data, "OUT": out, "FILE": f"{out}.onnx", "ARCH": short["arch"], "WEIGHTS": short["weights"]}
        names |= {"MODEL": model, "DETECTOR": detector, "ONNX": f"{detector}.onnx"}
        run(COMMAND, *[names.get(word, word) for word in words.split()])

    def listen(data, out):
        sounds = (esc.load_audio(path, 16000) for path in esc.audio_files(data))
        list(esc.load_model(f"{detector}.onnx").listen(sounds))

    def learner(data, out):
        learn = esc.sound_learner(esc.SoundDataLoaders.from_clips(data), short["arch"], weights=short["weights"])
        with learn.no_bar(), learn.no_logging():
            learn.fit_one_cycle(1)

    calls = {
        "load_audio": partial(each, lambda sound: sound),
        "load_clips": lambda data, out: esc.load_clips(data),
        "export_images": lambda data, out: esc.export_images(data, "LM", out),
        "check": lambda data, out: esc.check(data),
        "predict": lambda data, out: esc.load_model(model).predict(data),
        "predict, window=2": lambda data, out: esc.load_model(model).predict(data, window=2),
        "evaluate": lambda data, out: esc.evaluate(esc.load_model(model), data),
        "cross_validate mean-svm": lambda data, out: esc.cross_validate(data, "mean-svm"),
        "audit mean-svm": lambda data, out: esc.audit(data, "mean-svm"),
        "compare mean-svm, mean-knn": lambda data, out: esc.compare(data, ["mean-svm", "mean-knn"]),
        "embed": lambda data, out: esc.load_model(model).embed(data),
        "listen": listen,
        "sound_learner": learner,
        "Explorer": lambda data, out: esc.Explorer(data),
    }
    yield from ((f"call {name}", call) for name, call in calls.items())
    yield from ((f"command {words}", partial(command, words)) for words in COMMANDS)
    yield from ((f"feature {name}", partial(each, getattr(esc, name)())) for name in FEATURES)
    yield from ((f"step {name}", partial(each, getattr(esc, name)())) for name in STEPS)
    yield from ((f"recipe {name}", partial(train, name)) for name in esc.RECIPES if name not in LIKE_QUICK)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="esc10", help="ESC-10 in its 2015 layout, by name or as a folder")
    parser.add_argument("--only", nargs="+", default=[""], help="beginnings of job names, such as 'recipe mean'")
    parser.add_argument("--csv", type=Path, help="a file in which to put or replace the measured rows")
    args = parser.parse_args()
    clips, rows = esc.load_clips(args.data), []
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        scratch = Path(tempfile.tempdir)
        sets = {
            "4 clips": small_set(clips[1::20][:4], scratch / "small"),
            "ESC-10": Path(clips.path[0]).parents[1],
            "ten times": large_set(clips, scratch / "large"),
        }
        audio = {name: sum(esc.Clip(str(p)).duration() for p in esc.audio_files(data)) for name, data in sets.items()}
        save_file(timm.create_model("test_resnet").state_dict(), scratch / "tiny.safetensors")
        short = {"arch": "test_resnet", "weights": scratch / "tiny.safetensors", "epochs": 1, "lr": 3e-3}
        model = esc.train(clips[::20], "strategy1", **short).save(scratch / "model")
        detector = esc.train(clips[::20], "quick", task="events", arch=short["arch"], weights=short["weights"])
        detector.export(scratch / "detector.onnx")
        for name, job in jobs(model, detector.save(scratch / "detector"), short):
            if name.startswith(tuple(args.only)):
                times = {size: timed(partial(job, data))[0] for size, data in sets.items()}
                times["growth"] = times["ten times"] / times["ESC-10"] * audio["ESC-10"] / audio["ten times"]
                rows.append({"work": name} | {key: round(value, 2) for key, value in times.items()})
                print(rows[-1], file=sys.stderr, flush=True)
                if args.csv:
                    keep(rows[-1:], args.csv, ["work"])
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
