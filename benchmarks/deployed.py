"""The rows of `make bench` for detecting, and for exported models. Each peer is what one would otherwise run."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from timing import COMMAND, row, run, timed

import esc_fastai.all as esc

RATE, WANTED = 16000, ["Dog bark", "Rooster", "Baby cry"]
# A child's peak starts at its parent's size, so a small process stands in between.
PEAK = "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2].ru_maxrss)"


def at_low_rate(clips, folder):
    paths = [folder / f"{number}.wav" for number in range(len(clips))]
    for source, path in zip(clips.path, paths, strict=True):
        soundfile.write(path, esc.load_audio(source, RATE).samples, RATE)
    return pd.DataFrame({"path": paths, "label": clips.label.where(clips.label.isin(WANTED), "background").values})


def an_hour(test, folder):
    """The test clips over and over in five-second slots, with the wanted ones as its events."""
    slots = test.sample(720, replace=True, random_state=0).assign(start=np.arange(720) * 5.0)
    waves = {path: np.resize(esc.load_audio(path).samples, 5 * RATE) for path in test.path}
    soundfile.write(folder / "hour.wav", np.concatenate([waves[path] for path in slots.path]), RATE)
    return slots.assign(path=folder / "hour.wav", end=slots.start + 5).reset_index(drop=True)


def share_of_real_time(model, samples):
    began = time.process_time()  # Of all threads together
    list(model.listen(np.split(samples, len(samples) // 1600), sr=RATE))
    return (time.process_time() - began) * RATE / len(samples)


def detection(args):
    clips, folder = esc.load_clips(args.data), Path(tempfile.mkdtemp())
    few = clips[clips.fold <= 2]
    table = at_low_rate(few, folder)
    train, test = table[few.fold.values == 2], table[few.fold.values == 1]
    truth, hour = an_hour(test, folder), folder / "hour.wav"
    windows = esc.train(train, esc.Recipe("windows", esc.Looped(), esc.Probe(esc.Backbone("resnet18.a1_in1k"))))
    model = esc.train(train, "quick", task="events", step=1)
    small = esc.load_model(model.export(folder / "small.onnx", int8=list(train.path[::4])).path)

    peer, (theirs, _) = "predict --window 2 --hop 1", timed(lambda _: windows.predict(hour, window=2, hop=1))
    ours, _ = timed(lambda _: model.detect(hour))
    yield row("An hour at 1 s steps", peer, 4, theirs, ours, "")
    ours, _ = timed(lambda _: small.detect(hour))
    scores = [esc.evaluate(each, truth).score for each in (small, model)]
    yield row("The same from ONNX in 8 bits", peer, 10, theirs, ours, "F1 {:.3f} against {:.3f}".format(*scores))
    minute = esc.load_audio(hour, end=60).samples
    shares = [share_of_real_time(each, minute) for each in (small, model)]
    yield row(
        "Listening for a minute in 8 bits, core time", "real time", 20, 60, 60 * shares[0], f"{shares[1]:.1%} in torch"
    )


def one_file(args):
    clips, folder = esc.load_clips(args.data), Path(tempfile.mkdtemp())
    model = esc.train(clips[::10], "quick")
    times, peaks = [], []
    for path in model.save(folder / "model"), model.export(folder / "model.onnx").path:
        seconds, printed = timed(
            lambda _, path=path: run(sys.executable, "-c", PEAK, COMMAND, "predict", path, clips.path[1]), 2
        )
        times.append(seconds)
        peaks.append(int(printed.split()[-1]) // 1024)
    yield row("One file from ONNX, whole process", "the same in torch", 5, *times, "{1} MB against {0}".format(*peaks))
