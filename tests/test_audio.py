import av
import numpy as np
import pytest
import soundfile
import torch
from helpers import encode, tone, write
from hypothesis import given
from hypothesis import strategies as st

from esc_fastai.all import VIEWS, Clip, EscError, Sound, load_audio, synthesize
from esc_fastai.audio.load import windows
from esc_fastai.splits.shortcuts import traits_of

SIREN = synthesize("siren", sr=44100)


def peak_hertz(sound):
    return np.abs(np.fft.rfft(sound.samples)).argmax() / sound.duration


@pytest.mark.parametrize(("sr", "channels"), [(8000, 1), (44100, 2), (96000, 6), (384000, 8)])
def test_any_rate_and_channel_count_is_mixed_to_mono(tmp_path, sr, channels):
    frames = np.random.default_rng(0).uniform(-0.5, 0.5, (sr, channels))
    soundfile.write(tmp_path / "a.WAV", frames, sr, "FLOAT")
    sound = load_audio(tmp_path / "a.WAV")
    assert sound.sr == sr
    np.testing.assert_allclose(sound.samples, frames.mean(1), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "codec", "video"),
    [("a.mp3", "libmp3lame", False), ("a.M4A", "aac", False), ("a.mp4", "aac", True), ("a.webm", "libopus", False)],
)
def test_lossy_files_and_video(tmp_path, name, codec, video):
    sweep = Sound(np.concatenate([tone(300 + 200 * i, 1, 48000).samples for i in range(6)]), 48000)
    path = encode(tmp_path / name, sweep, codec, video)
    whole, part = load_audio(path), load_audio(path, start=4, end=5)
    assert whole.duration == pytest.approx(6, abs=0.1)
    assert Clip(str(path)).duration() == pytest.approx(6, abs=0.1)
    assert part.duration == 1
    assert peak_hertz(part) == pytest.approx(1100, abs=3)


def test_lossless_containers_give_the_same_picture(tmp_path):
    source = load_audio(write(tmp_path / "source.wav", SIREN))
    paths = [
        write(tmp_path / name, source, subtype=subtype)
        for name, subtype in [("a.flac", "PCM_24"), ("b.aiff", "PCM_16"), ("c.wav", "DOUBLE"), ("d.w64", "PCM_32")]
    ]
    for path in [*paths, encode(tmp_path / "e.m4a", source, "alac")]:
        for view in VIEWS["NA-2"].train[:2]:
            np.testing.assert_array_equal(view(path), view(source), err_msg=path.name)


def test_real_formats(real):
    files = [path for path in (real / "formats").glob("*/*") if path.name != "LICENSE"]
    assert len(files) > 25
    for path in files:
        sound = load_audio(path)
        assert sound.duration == pytest.approx(Clip(str(path)).duration(), abs=0.05), path
        assert VIEWS["M-SC-NC"].image(sound).size == (218, 105)
        if path.suffix.lower() == ".wav":
            np.testing.assert_allclose(sound.samples, soundfile.read(path, always_2d=True)[0].mean(1), atol=1e-6)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "aiff", "rf64", "w64", "mp3", "m4a", "faststart.m4a", "webm"])
def test_a_cut_off_file_is_named(tmp_path, suffix):
    path, sound = tmp_path / f"half.{suffix}", synthesize("wind", sr=48000)
    if codec := {"mp3": "libmp3lame", "m4a": "aac", "faststart.m4a": "aac", "webm": "libopus"}.get(suffix):
        encode(path, sound, codec, options={"movflags": "faststart"} if "fast" in suffix else {})
    else:
        write(path, sound)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(EscError, match=rf"half\.{suffix}: .*cut off"):
        load_audio(path)


def test_a_wav_written_to_a_pipe_is_not_cut_off(tmp_path):
    data = bytearray(write(tmp_path / "a.wav", SIREN).read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(data)
    assert len(load_audio(tmp_path / "a.wav")) == len(SIREN)


def test_bad_files_name_their_cause(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.mp3").write_text("These are my notes. " * 50)
    write(tmp_path / "header.wav", Sound(np.zeros(0), 8000))
    write(tmp_path / "nan.wav", Sound(np.array([0, np.nan, 1]), 8000), subtype="FLOAT")
    write(tmp_path / "fast.wav", Sound(np.zeros(9), 2_000_000))
    encode(tmp_path / "film.mp4", None, None, video=True)
    soundfile.write(tmp_path / "wide.wav", np.zeros((9, 65)), 8000)
    causes = {
        "empty.wav": "is empty",
        "text.mp3": "is not audio",
        "header.wav": "no samples",
        "nan.wav": "NaN",
        "fast.wav": "sample rate",
        "film.mp4": "no sound track",
        "wide.wav": "channels",
        "gone.wav": "no such file",
    }
    for name, cause in causes.items():
        with pytest.raises(EscError, match=f"{name}: .*{cause}"):
            load_audio(tmp_path / name)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.float64),
        lambda x: np.stack([x, x]),
        lambda x: np.stack([x, x], 1),
        lambda x: (x * 2**15).astype(np.int16),
        lambda x: (x * 2**31).astype(np.int32)[:, None],
        lambda x: (x * 128 + 128).round().astype(np.uint8),
        lambda x: torch.tensor(x, requires_grad=True)[None],
        lambda x: torch.tensor(x).bfloat16(),
    ],
)
def test_arrays_and_tensors(convert):
    np.testing.assert_allclose(load_audio(convert(SIREN.samples), 44100).samples, SIREN.samples, atol=0.005)


def test_a_segment_decodes_only_its_own_part(tmp_path, monkeypatch):
    path = write(tmp_path / "long.flac", tone(440, 120, 8000))
    read, frames = soundfile.SoundFile.read, []
    monkeypatch.setattr(soundfile.SoundFile, "read", lambda self, n, **kw: frames.append(n) or read(self, n, **kw))
    assert load_audio(path, start=100, end=101).duration == 1
    assert sum(frames) == 8000


@given(st.floats(0.05, 40), st.floats(0.05, 40))
def test_streamed_windows_are_slices_of_the_whole(tmp_path_factory, window, hop):
    path = tmp_path_factory.getbasetemp() / "noise.wav"
    if not path.exists():
        write(path, Sound(np.random.default_rng(0).uniform(-1, 1, 600_000), 16000))
    whole, found = load_audio(path), list(windows(Clip(str(path)).blocks(), window, hop))
    for start, sound in found:
        first = round(start * 16000)
        assert np.array_equal(sound.samples, whole.samples[first : first + round(window * 16000)])
    assert found[0][0] == 0
    assert whole.duration - found[-1][0] - window < (window / 19 if hop <= window else hop)


def frame_by_frame(path):
    with av.open(str(path)) as container:
        frames = [(frame.to_ndarray().mean(0), frame.sample_rate) for frame in container.decode(audio=0)]
    return np.concatenate([samples for samples, _ in frames]), sum(len(samples) / sr for samples, sr in frames)


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.m4a", "aac"), ("a.webm", "libopus")])
def test_joining_frames_changes_no_sample(tmp_path, name, codec):
    noise = Sound(np.random.default_rng(0).uniform(-0.3, 0.3, 600_000).astype(np.float32), 48000)
    path = encode(tmp_path / name, noise, codec)
    expected, blocks = frame_by_frame(path)[0], list(Clip(str(path)).blocks())
    assert len(blocks) == 3
    assert np.array_equal(np.concatenate([block.samples for block in blocks]), expected)
    assert np.array_equal(load_audio(path, start=1, end=7.5).samples, expected[48000:360_000])


def test_files_joined_end_to_end_keep_their_pitch_and_length(tmp_path):
    parts = [
        encode(tmp_path / f"{sr}.aac", tone(hertz, 2, sr), "aac", layout=layout).read_bytes()
        for hertz, sr, layout in [(500, 44100, "stereo"), (900, 22050, "mono"), (1300, 44100, "5.1")]
    ]
    (path := tmp_path / "joined.aac").write_bytes(b"".join(parts))
    sound = load_audio(path)
    assert sound.duration == pytest.approx(frame_by_frame(path)[1], abs=1e-3)
    middles = [Sound(part[sound.sr // 2 : 3 * sound.sr // 2], sound.sr) for part in np.array_split(sound.samples, 3)]
    assert [peak_hertz(part) for part in middles] == [500, 900, 1300]


def test_a_film_with_eight_channels(tmp_path):
    path = encode(tmp_path / "film.mp4", tone(440, 2, 48000), "aac", video=True, layout="7.1")
    assert peak_hertz(load_audio(path, end=1)) == 440


def test_damage_after_a_segment_does_not_spoil_it(tmp_path):
    path = encode(tmp_path / "a.m4a", tone(440, 6, 48000), "aac", options={"movflags": "faststart"})
    expected, data = load_audio(path, end=2).samples, path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\x55"))
    assert np.array_equal(load_audio(path, end=2).samples, expected)
    with pytest.raises(EscError, match=r"a\.m4a: .*cut off"):
        load_audio(path)


@pytest.mark.parametrize("suffix", ["wav", "flac", "aiff", "au", "caf"])
def test_every_16_bit_value_is_read_as_libsndfile_reads_it(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"a.{suffix}", np.arange(-(2**15), 2**15).astype(np.int16), 8000, "PCM_16")
    found = load_audio(path).samples
    assert found.dtype == np.float32
    assert np.array_equal(found, soundfile.read(path, dtype="float32")[0])


def test_plain_samples_are_one_codec_in_any_container(tmp_path):
    paths = write(tmp_path / "a.wav", subtype="PCM_16"), encode(tmp_path / "a.mkv", tone(440), "pcm_s16le")
    assert {traits_of(Clip(str(path)))["codec"][0] for path in paths} == {"pcm_16"}
