"""Time the library beside its peers, on the same work with a cold cache, and check that the outputs agree."""

import argparse
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import librosa
import numpy as np
import pandas as pd
import soundfile
import stock
import torch
import torchaudio
from deployed import detection, one_file
from figures import keep
from PIL import Image
from spafe.features.gfcc import erb_spectrogram, gfcc
from spafe.utils.preprocessing import SlidingWindow
from timing import COMMAND, row, run, timed

import esc_fastai.all as esc
from esc_fastai.models.hardware import describe_hardware

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))
from plain import plain_nbacf  # noqa: E402


def correlation(pairs, least):
    found = np.median([np.corrcoef(np.ravel(a), np.ravel(b))[0, 1] for a, b in pairs])
    assert found > least, f"the outputs differ: their median correlation is {found:.3f}"
    return f"correlation {found:.3f}"


def same_pictures(theirs, ours):
    """specshow picks the nearest cell where we average, so pictures are compared at a third of their size."""
    sides = [{path.name: path for path in folder.rglob("*.png")} for folder in (theirs, ours)]
    assert sides[0].keys() == sides[1].keys(), "the two sides wrote different files"
    pairs = ([np.asarray(Image.open(side[name]).convert("L").reduce(3)) for side in sides] for name in sides[0])
    return correlation(pairs, 0.95)


def pictures(args):
    files = sorted(args.data.glob("*/*.ogg"))
    stock.log_mel_pictures(files[:1], Path(tempfile.mkdtemp()))  # librosa compiles its code on first use
    theirs, a = timed(lambda out: (run(sys.executable, HERE / "stock.py", args.data, out), out)[1])
    ours, b = timed(lambda out: (run(COMMAND, "images", args.data, "--view", "LM", "--out", out), out)[1])
    yield row("Log-mel PNGs of 400 Ogg clips, whole process", "stock", 4, theirs, ours, same_pictures(a, b))

    waves = [Path(tempfile.gettempdir(), file.parent.name, f"{file.stem}.wav") for file in files]
    for file, wave in zip(files, waves, strict=True):
        wave.parent.mkdir(exist_ok=True)
        samples, sr = soundfile.read(file)
        soundfile.write(wave, samples, sr)
        soundfile.write(wave.with_suffix(".mp3"), samples, sr)
    for work, sources, view, peer, target in [
        ("The same after imports, from Ogg", files, "LM", stock.log_mel_pictures, 7),
        ("The same after imports, from WAV", waves, "LM", stock.log_mel_pictures, 12),
        ("The same after imports, from MP3", [w.with_suffix(".mp3") for w in waves], "LM", stock.log_mel_pictures, 2),
        ("NA-2 pictures of 100 WAV clips", waves[::4], "NA-2", stock.na2_pictures, 20),
    ]:
        table = pd.DataFrame({"path": sources, "label": [path.parent.name for path in sources]})
        timed(lambda out: (peer(sources[:2], out / "a"), esc.export_images(table[:2], view, out / "b")))  # noqa: B023
        repeats = 3 if view == "LM" else 1
        theirs, a = timed(lambda out: (peer(sources, out), out)[1], repeats)  # noqa: B023
        ours, b = timed(lambda out: (esc.export_images(table, view, out), out)[1], repeats)  # noqa: B023
        yield row(work, "stock", target, theirs, ours, same_pictures(a, b))


def sounds(args, sr, count):
    return [esc.load_audio(path, sr) for path in sorted(args.data.glob("*/*.ogg"))[:: 400 // count][:count]]


def log_mel(args):
    batch = torch.tensor(np.stack([np.resize(sound.samples, 110250) for sound in sounds(args, 22050, 64)]))
    options = {"n_fft": 2048, "hop_length": 512, "pad_mode": "constant", "norm": "slaney", "mel_scale": "slaney"}
    mel = torchaudio.transforms.MelSpectrogram(22050, **options)
    to_db = torchaudio.transforms.AmplitudeToDB(top_db=80)

    def with_torchaudio(_):
        db = to_db(mel(batch)[:, None])[:, 0]
        return (db - db.amax((1, 2), keepdim=True) + 60) / 10

    peers = {
        "torchaudio": timed(with_torchaudio, 10),
        "librosa": timed(lambda _: np.stack([stock.log_step(m, 60, 10) for m in stock.mel(batch.numpy())]), 5),
    }
    ours, found = timed(lambda _: esc.LogMel().batch(batch), 10)
    peer = min(peers, key=lambda name: peers[name][0])
    difference = max(np.abs(found.numpy() - np.asarray(values)).max() for _, values in peers.values())
    assert difference < 0.01
    yield row("Log-mel of a batch of 64 waveforms", peer, 2, peers[peer][0], ours, f"within {difference:.0e}")


def beside_librosa(work, clips, own, peer, target, least):
    theirs, a = timed(lambda _: [peer(y=clip.samples) for clip in clips], 3)
    ours, b = timed(lambda _: [np.asarray(own(clip)) for clip in clips], 3)
    agreement = correlation(zip(a, b, strict=True), least)
    return row(f"{work} of {len(clips)} clips", "librosa", target, theirs, ours, agreement)


def effects(args):
    clips = sounds(args, 22050, 40)
    stretch = partial(librosa.effects.time_stretch, rate=0.8)
    shift = partial(librosa.effects.pitch_shift, sr=22050, n_steps=2.5)
    yield beside_librosa("Time stretch", clips, esc.TimeStretch(0.8), stretch, 3, 0.99)
    yield beside_librosa("Pitch shift", clips, esc.PitchShift(2.5), shift, 3, 0.99)


def tonal(args):
    clips = sounds(args, 22050, 40)
    contrast = partial(librosa.feature.spectral_contrast, n_fft=4410, hop_length=2205)
    yield beside_librosa("Chroma", clips, esc.Chroma(), librosa.feature.chroma_stft, 2, 0.999)
    yield beside_librosa("Spectral contrast", clips, esc.SpectralContrast(), contrast, 2, 0.999)


def auditory(args):
    clips = sounds(args, 48000, 40)
    options = {
        "fs": 48000,
        "pre_emph": False,
        "window": SlidingWindow(0.03, 0.015, "hanning"),
        "nfilts": 48,
        "nfft": 2048,
    }
    theirs, _ = timed(lambda _: [gfcc(clip.samples, num_ceps=13, low_freq=20, **options) for clip in clips], 2)
    ours, _ = timed(lambda _: [esc.GTCC()(clip) for clip in clips], 2)
    # spafe takes a cube root where GTCC takes a logarithm, so the two are compared before that step.
    bands = [
        (erb_spectrogram(c.samples, low_freq=20, **options)[0].T, esc.Gammatone()(c).numpy()[:, 1:]) for c in clips
    ]
    logs = ([librosa.power_to_db(side[:, : a.shape[1]], top_db=60) for side in (a, b)] for a, b in bands)
    yield row("GTCC of 40 clips", "spafe", 4, theirs, ours, "band " + correlation(logs, 0.9))

    steady = clips[5], clips[9], clips[29]  # The plain version cannot take digital silence
    theirs, a = timed(lambda _: [plain_nbacf(clip.samples) for clip in steady])
    ours, b = timed(lambda _: [esc.NBACF()(clip).numpy() for clip in steady], 2)
    blocks = (pair for x, y in zip(a, b, strict=True) for pair in zip(x.reshape(5, -1), y.reshape(5, -1), strict=True))
    yield row("NB-ACF of 3 clips", "plain scipy", 8, theirs, ours, correlation(blocks, 0.99))


STOCK_OPTIONS = {"strategy1": ["--strategy", 1], "strategy2": ["--strategy", 2], "na2": ["--strategy", 2, "--na2"]}


def training(data, arch, work, recipe, folds, target):
    """Every fold is the same amount of work, so the stock pipeline trains the first and that time counts for each."""
    options = ["--arch", arch, *STOCK_OPTIONS[recipe], "--folds", 1]
    theirs, peer = timed(lambda out: json.loads(run(sys.executable, HERE / "stock.py", data, out, *options)))
    theirs += (len(folds) - 1) * peer["seconds"]
    options = ["--arch", arch, "--recipe", recipe, "--folds", ",".join(map(str, folds))]
    options += [] if recipe == "strategy1" else ["--lr", 3e-3]
    ours, out = timed(lambda out: (run(COMMAND, "cv", data, "--out", out, *options), out)[1])
    result = esc.load_result(out)
    own, clips = result.fold_metrics.example_accuracy[1], len(result.folds[0].probabilities)
    agreement = f"{own:.1%} against {peer['accuracy']:.1%} of fold 1's pictures"
    assert own > peer["accuracy"] - 0.7 / clips**0.5, agreement  # Six clips of eighty, or two of ten
    return row(f"{work}, {arch}", "stock", target, theirs, ours, agreement)


def fine_tuning_target():
    machine = describe_hardware()
    return 3 if machine["gpu"] else 4 if machine["training_precision"] == "bfloat16" else 2.2


def strategy2(args):
    yield training(args.data, args.arch, "Strategy 2, one fold, whole process", "strategy2", [1], fine_tuning_target())


def na2(args):
    """One clip of each class and fold makes about as many pictures as Strategy 2 has of all the clips."""
    folder = Path(tempfile.mkdtemp())
    for path in map(Path, esc.load_clips(args.data).drop_duplicates(["label", "fold"]).path):
        (folder / path.parent.name).mkdir(exist_ok=True)
        shutil.copy(path, folder / path.parent.name)
    yield training(folder, args.arch, "NA-2, one fold of 50 clips, whole process", "na2", [1], fine_tuning_target())


def strategy1(args):
    yield training(args.data, args.arch, "Strategy 1, five folds, whole process", "strategy1", [1, 2, 3, 4, 5], 20)


def prediction(args):
    """Both sides run a network of the same shape. Its training does not bear on the time."""
    clips = esc.load_clips(args.data)
    files = [Path(path) for path in clips.path[::2]]
    _, few = timed(lambda out: stock.log_mel_pictures([Path(path) for path in clips.path[::4]], out))
    learn, model = stock.learner(few, 1, args.arch), esc.train(clips[::20], "strategy1", arch=args.arch, epochs=1)
    with learn.no_bar():
        theirs, a = timed(lambda out: learn.get_preds(dl=learn.dls.test_dl(stock.log_mel_pictures(files, out)))[0])
    ours, b = timed(lambda _: model.predict(files, probabilities=True).iloc[:, 5:])
    assert a.shape == b.shape
    yield row(f"200 files to predictions, {args.arch}", "stock", 2, theirs, ours, "same shape")


def start_up(args):
    theirs, _ = timed(lambda _: run(sys.executable, "-c", "import torch"), 5)
    ours, _ = timed(lambda _: run(COMMAND, "--help"), 5)
    yield row("esc-fastai --help", "import torch", 5, theirs, ours, "")


PARTS = {
    part.__name__: part
    for part in (
        pictures,
        log_mel,
        effects,
        tonal,
        auditory,
        prediction,
        start_up,
        detection,
        one_file,
        strategy2,
        na2,
        strategy1,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="esc10", help="ESC-10 in its 2015 layout, by name or as a folder")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--arch", default="densenet161.tv_in1k" if torch.cuda.is_available() else "densenet121.ra_in1k")
    parser.add_argument("--csv", type=Path, help="a file in which to put or replace the measured rows")
    args = parser.parse_args()
    args.data = Path(esc.load_clips(args.data).path[0]).parents[1]
    machine, rows = describe_hardware(), []
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        for name in args.only:
            for found in PARTS[name](args):
                print(found, file=sys.stderr, flush=True)
                rows.append(found | machine)
                if args.csv:
                    keep(rows[-1:], args.csv, ["work", "gpu"])
    print(pd.DataFrame(rows).drop(columns=list(machine)).to_string(index=False), machine, sep="\n\n")


if __name__ == "__main__":
    main()
