import os
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile

from esc_fastai.all import Sound, synthesize


def tone(hertz, seconds=1.0, sr=22050):
    return Sound((0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * sr)) / sr)).astype(np.float32), sr)


def write(path, sound=None, seed=0, **options):
    sound = synthesize("siren", seed=seed) if sound is None else sound
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, sound.samples, sound.sr, **options)
    return path


def encode(path, sound, codec, video=False, options=None, layout="mono"):
    """Write a file with FFmpeg. Without `sound` it has only a picture."""
    with av.open(str(path), "w", options=options or {}) as container:
        if video:
            film = container.add_stream("mpeg4", rate=5)
            film.codec_context.width = film.codec_context.height = 32
        if sound is not None:
            track = container.add_stream(codec, rate=sound.sr)
            track.codec_context.layout = layout
            frame = av.AudioFrame.from_ndarray(sound.samples[None].copy(), format="flt", layout="mono")
            frame.sample_rate, frame.pts, frame.time_base = sound.sr, 0, Fraction(1, sound.sr)
            container.mux([*track.encode(frame), *track.encode(None)])
        if video:
            still = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), format="rgb24")
            container.mux([*film.encode(still), *film.encode(None)])
    return path


def flags(settings):
    return [part for key, value in settings.items() if key != "view" for part in (f"--{key}", str(value))]


def scene(events, seconds=20, seed=0, sr=16000):
    """Wind, with a new synthetic sound of 1.5 s for each (kind, start)."""
    wave = np.resize(synthesize("wind", seed=100 + seed, sr=sr).samples, round(seconds * sr))
    wave = 0.02 * wave / wave.std()
    for number, (kind, start) in enumerate(events):
        sound = synthesize(kind, seed=200 + 10 * seed + number, sr=sr).samples[: round(1.5 * sr)]
        rest = wave[round(start * sr) :]
        rest[: len(sound)] += 0.15 * sound[: len(rest)] / sound.std()
    return Sound(wave.astype(np.float32), sr)


def room(seed, seconds=4.0, sr=16000):
    """Noise with resonances of its own, as every real place and microphone has."""
    rng = np.random.default_rng(seed)
    spectrum = np.fft.rfft(rng.normal(size=round(seconds * sr)))
    octaves = np.log2(np.arange(len(spectrum)) + 1)
    shape = np.interp(octaves, np.linspace(0, octaves[-1], 200), rng.normal(0, 0.4, 200))
    wave = np.fft.irfft(spectrum * 10**shape) * np.interp(
        np.arange(round(seconds * sr)), np.linspace(0, seconds * sr, 25), rng.uniform(0.2, 1, 25)
    )
    return Sound((0.3 * wave / np.abs(wave).max()).astype(np.float32), sr)


def with_peak_memory(*words):
    """The lines that `esc-fastai` prints for these words, and the most kilobytes that it held."""
    if not hasattr(os, "wait4"):
        pytest.skip("needs wait4")
    # A child's peak starts at its parent's size, so a small process stands in between.
    measure = "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2].ru_maxrss)"
    command = [sys.executable, "-c", "from esc_fastai.cli import main; main()", *words]
    printed = subprocess.run([sys.executable, "-c", measure, *command], capture_output=True, text=True).stdout
    *lines, peak = printed.splitlines()
    return lines, int(peak)
