import librosa
import numpy as np
import pytest
import torch
from helpers import tone, write
from hypothesis import given
from hypothesis import strategies as st

from esc_fastai.all import (
    VIEWS,
    BackgroundNoise,
    EscError,
    FrequencyMask,
    PitchShift,
    ReduceNoise,
    Sound,
    SoundDataLoaders,
    TimeCrop,
    TimeMask,
    TimeRoll,
    TimeStretch,
    WhiteNoise,
    synthesize,
)
from esc_fastai.training.transforms import with_tiles

TRANSFORMS = [TimeMask(0.4), FrequencyMask(0.4), TimeRoll(), TimeCrop(0.3)]


def hertz(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 22050 / len(samples)


@pytest.mark.parametrize("rate", [0.5, 0.8, 1.12, 2])
def test_stretch_matches_librosa(rate):
    for sound in [tone(440), synthesize("chirp")]:
        found, expected = TimeStretch(rate)(sound).samples, librosa.effects.time_stretch(sound.samples, rate=rate)
        assert len(found) == len(expected) == round(len(sound) / rate)
        whole = slice(-1024)  # librosa's releases end the last frame in different ways
        assert np.corrcoef(found[whole], expected[whole])[0, 1] > 0.9999
    assert hertz(TimeStretch(rate)(tone(440)).samples) == pytest.approx(440, abs=2)


@pytest.mark.parametrize("semitones", [-5, -0.5, 2.5, 12])
def test_pitch_shift_matches_librosa(semitones):
    found = PitchShift(semitones)(tone(440)).samples
    assert hertz(found) == pytest.approx(440 * 2 ** (semitones / 12), abs=1)
    assert np.corrcoef(found, librosa.effects.pitch_shift(tone(440).samples, sr=22050, n_steps=semitones))[0, 1] > 0.999


@given(st.floats(-10, 30), st.integers(0, 5), st.booleans())
def test_the_measured_snr_is_the_one_asked_for(tmp_path_factory, snr, seed, from_file):
    file = write(tmp_path_factory.getbasetemp() / "hum.wav", tone(60, 0.3, 8000)) if from_file else None
    sound = synthesize("knock", seed=seed)
    added = BackgroundNoise(snr, file, seed)(sound).samples - sound.samples
    assert 10 * np.log10(np.mean(sound.samples**2) / np.mean(added**2)) == pytest.approx(snr, abs=0.01)


def test_an_edited_noise_file_is_another_step(tmp_path):
    old = BackgroundNoise(file=write(tmp_path / "noise.wav", seed=1))
    assert BackgroundNoise(file=write(tmp_path / "noise.wav", seed=2)) != old
    with pytest.raises(EscError, match="has changed"):
        old(tone(440))


def test_noise_is_seeded_per_clip():
    first, again, other = (WhiteNoise()(tone(f)).samples - tone(f).samples for f in (440, 440, 441))
    assert np.array_equal(first, again)
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.05
    assert first.std() == pytest.approx(0.005, rel=0.03)


def test_noise_reduction_raises_the_snr():
    clean = np.pad(tone(880).samples, 22050)
    noisy = Sound(clean + np.random.default_rng(0).normal(0, 0.05, len(clean)).astype(np.float32), 22050)
    assert np.std(ReduceNoise()(noisy).samples - clean) < np.std(noisy.samples - clean) / 3


@given(st.sampled_from(TRANSFORMS), st.lists(st.sampled_from(["LM", "NC", "M-NC", "M-LM-NC"]), min_size=1, max_size=4))
def test_no_value_leaves_its_tile(transform, names):
    shape, rng = (1, 105, 218), np.random.default_rng(0)
    values = [50 * VIEWS[name].tile_numbers(shape) + rng.integers(0, 50, shape, np.uint8) for name in names]
    batch = torch.cat([with_tiles(VIEWS[name], each) for name, each in zip(names, values, strict=True)])
    changed = transform.apply(batch)
    assert torch.equal(changed[:, 0] // 50, batch[:, 1])
    assert torch.equal(changed[:, 1], batch[:, 1])


def test_tiles_stay_aligned_in_time():
    view = VIEWS["NA-2"].train[0]
    batch = with_tiles(view, np.tile(np.arange(218, dtype=np.uint8), (1, 105, 1))).repeat(8, 1, 1, 1)
    for transform in [TimeMask(0.4), TimeRoll(), TimeCrop(0.3)]:
        changed = transform.apply(batch)[:, 0]
        assert torch.equal(changed[:, 0], changed[:, -1])
        assert len(changed[:, 0].unique(dim=0)) > 4


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_batch_transforms_act_on_training_only(clips, transform):
    plain, changed = (SoundDataLoaders.from_clips(clips, "M-NC", batch_tfms=tfms) for tfms in ([], [transform]))
    assert torch.equal(plain.valid.one_batch()[0], changed.valid.one_batch()[0])
    assert not torch.equal(*(dls.train.new(shuffle=False).one_batch()[0] for dls in (plain, changed)))
