"""Files that FFmpeg plays whole, although their headers say otherwise."""

import struct

import numpy as np
import pytest
import soundfile
from helpers import encode, write
from scipy.signal import butter, correlate, sosfilt

from esc_fastai.all import Clip, EscError, Sound, load_audio

RATE = 48000
_noise = sosfilt(butter(4, 3000, fs=RATE, output="sos"), np.random.default_rng(0).normal(0, 0.3, 6 * RATE))
NOISE = Sound((_noise * np.repeat([1, 0.5, 0.01, 0.3, 0.01, 0.01], RATE)).astype(np.float32), RATE)
TAILS = {
    "nothing": b"",
    "chunks": b"LIST\x0c\0\0\0INFOINAM\0\0\0\0guan\x11\0\0\0GUANO|Version:1.0\0",
    "tag": b"TAG" + b"Dawn".ljust(125),
}


def assert_lasts(path, seconds):
    assert load_audio(path).duration == pytest.approx(seconds, abs=0.15)
    assert Clip(str(path)).duration() == pytest.approx(seconds, abs=0.15)


def assert_segments_start_in_place(path, starts=(0.5, 3.3, 4.7)):
    whole = load_audio(path)
    for start in starts:
        part, first = load_audio(path, start=start, end=start + 0.25).samples, round(start * whole.sr)
        assert correlate(whole.samples[first - 6000 : first + 6000 + len(part)], part, "valid").argmax() == 6000


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("stated", ["right", 0, 48000, "whole file", 0xFFFFFFFF])
def test_a_wav_with_any_size_in_its_header(tmp_path, stated, subtype, tail):
    path = write(tmp_path / "a.wav", NOISE, subtype=subtype)
    expected, data = soundfile.read(path, dtype="float32")[0], bytearray(path.read_bytes() + TAILS[tail])
    if stated != "right":
        struct.pack_into("<I", data, data.index(b"data") + 4, len(data) if stated == "whole file" else stated)
    path.write_bytes(data)
    np.testing.assert_allclose(load_audio(path).samples, expected, atol=1e-6)
    np.testing.assert_allclose(load_audio(path, start=4, end=5).samples, expected[4 * RATE : 5 * RATE], atol=1e-6)
    assert Clip(str(path)).duration() == 6


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp3", "libmp3lame"), ("a.ogg", None), ("a.flac", None), ("a.wav", None)]
)
def test_padding_is_not_sound(tmp_path, name, codec):
    path = encode(tmp_path / name, NOISE, codec) if codec else write(tmp_path / name, NOISE)
    path.write_bytes(path.read_bytes() + bytes(30_000))
    assert_lasts(path, 6)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp3", "libmp3lame"), ("a.opus", "libopus"), ("a.ogg", None), ("a.flac", "flac")]
)
def test_joined_files(tmp_path, name, codec):
    path = encode(tmp_path / name, NOISE, codec) if codec else write(tmp_path / name, NOISE)
    path.write_bytes(2 * path.read_bytes())
    assert_lasts(path, 12)
    assert_segments_start_in_place(path, [3.3, 9.3])


@pytest.mark.parametrize("name", ["b.wav", "b.ogg", "b.m4a"])
def test_a_misnamed_mp3_of_varying_rate(tmp_path, name):
    data = write(tmp_path / "a.mp3", NOISE).read_bytes()
    (tmp_path / name).write_bytes(data[data.index(b"\xff\xfb", 4) :])  # Without the frame that states its length
    assert_lasts(tmp_path / name, 6)


def test_streams_that_state_no_length(tmp_path):
    flac = bytearray(write(tmp_path / "a.flac", NOISE).read_bytes())
    flac[22:26] = bytes(4)
    (tmp_path / "a.flac").write_bytes(flac)
    assert_lasts(tmp_path / "a.flac", 6)
    ogg = write(tmp_path / "a.ogg", NOISE).read_bytes()
    (tmp_path / "a.ogg").write_bytes(ogg[: ogg.rindex(b"OggS")])
    assert load_audio(tmp_path / "a.ogg").duration > 5


@pytest.mark.parametrize(
    "kind", ["mp3 libmp3lame", "m4a aac", "aac aac", "webm libopus", "mka flac", "ac3 ac3", "mp2 mp2", "mpg mp2"]
)
def test_a_segment_starts_where_it_says(tmp_path, kind):
    suffix, codec = kind.split()
    assert_segments_start_in_place(encode(tmp_path / f"a.{suffix}", NOISE, codec))


def test_a_cut_off_mp3_of_varying_rate(tmp_path):
    data = write(tmp_path / "a.mp3", NOISE).read_bytes()
    (tmp_path / "a.mp3").write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(EscError, match="cut off"):
        load_audio(tmp_path / "a.mp3")


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.8), (1, -1, 1, -1), (0, 1, -1)])
def test_channels_in_opposite_phase_do_not_cancel(tmp_path, gains):
    soundfile.write(tmp_path / "a.wav", NOISE.samples[:, None] * gains, RATE, "FLOAT")
    found = load_audio(tmp_path / "a.wav").samples
    np.testing.assert_allclose(np.abs(found), np.abs(NOISE.samples) * np.abs(gains).mean(), atol=1e-6)
