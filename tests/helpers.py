from fractions import Fraction

import av
import numpy as np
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
