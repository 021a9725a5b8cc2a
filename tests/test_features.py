import librosa
import numpy as np
import pytest
import scipy.fft
import scipy.signal
import torch
from helpers import tone
from hypothesis import given
from hypothesis import strategies as st
from plain import plain_nbacf

from esc_fastai.all import (
    GTCC,
    L2M,
    L3M,
    MFCC,
    NBACF,
    Chroma,
    EscError,
    Gammatone,
    LinLogMFCC,
    LogMel,
    Mel,
    PreEmphasis,
    Sound,
    SpectralCentroid,
    SpectralContrast,
    SpectralRolloff,
    Tonnetz,
    Trim,
    ZeroCrossing,
    load_audio,
    synthesize,
)
from esc_fastai.features.auditory import gammatone_centres, gammatone_power
from esc_fastai.features.nbacf import a_weighting
from esc_fastai.features.pitch import tuning_cents


def db(x):
    return librosa.power_to_db(x, ref=np.max)


def compare_with_librosa(sound, y):
    mel = librosa.feature.melspectrogram(y=y)
    lm = (db(mel) + 60) / 10
    l2m = (db(lm) + 10) / 40
    chroma = librosa.feature.chroma_stft(y=y)
    references = [
        (Mel(), mel, 1e-5 * mel.max()),
        (LogMel(), lm, 0.01),
        (L2M(), l2m, 0.01),
        (L3M(), (db(l2m) + 60) / 10, 0.01),
        (MFCC(), librosa.feature.mfcc(y=y, n_mfcc=40), 0.01),
        (SpectralContrast(), librosa.feature.spectral_contrast(y=y, n_fft=4410, hop_length=2205), 0.01),
        (Chroma(), chroma, 0.01),
        (Tonnetz(), librosa.feature.tonnetz(chroma=chroma), 0.01),
        (ZeroCrossing(), librosa.feature.zero_crossing_rate(y), 1e-6),
        (SpectralCentroid(), librosa.feature.spectral_centroid(y=y), 1),
        (SpectralRolloff(), librosa.feature.spectral_rolloff(y=y), 11),
    ]
    for feature, expected, tolerance in references:
        found = feature(sound).numpy()
        assert found.shape == expected.shape, feature
        assert (np.abs(found - expected) <= tolerance).mean() > 0.995, feature


@pytest.mark.parametrize(("kind", "sr"), [("chirp", 22050), ("knock", 44100), ("engine", 48000)])
def test_synthetic_sounds_match_librosa(kind, sr):
    sound = synthesize(kind, sr=sr)
    compare_with_librosa(sound, librosa.resample(sound.samples, orig_sr=sr, target_sr=22050))


def test_real_clips_match_librosa(real):
    for path in sorted((real / "esc10").glob("*/*.ogg"))[3::20]:
        trimmed = librosa.effects.trim(librosa.load(path)[0], top_db=40)[0]
        ours = Trim(40)(load_audio(path, 22050))
        np.testing.assert_allclose(ours.samples, trimmed, atol=1e-6)
        compare_with_librosa(ours, trimmed)


@given(st.integers(0, 9000), st.integers(1, 9000), st.integers(0, 9000), st.sampled_from([10, 20, 40, 80]))
def test_trim_matches_librosa(before, length, after, top_db):
    rng = np.random.default_rng(length)
    y = np.concatenate([rng.normal(0, 1e-3, before), rng.normal(0, 0.3, length), np.zeros(after)]).astype(np.float32)
    expected = librosa.effects.trim(y, top_db=top_db)[0]
    assert np.array_equal(Trim(top_db)(Sound(y, 22050)).samples, expected if len(expected) else y[-1:])


@given(st.sampled_from([16000, 22050, 44100]), st.sampled_from([256, 1000, 2048, 4410]), st.floats(200, 900))
def test_chroma_and_contrast_match_librosa_at_other_settings(sr, n_fft, hertz):
    phase = 2 * np.pi * hertz * np.arange(sr // 2) / sr
    y = sum(np.sin(k * phase) / k for k in (1, 2, 4)) + np.random.default_rng(0).normal(0, 0.05, len(phase))
    y = y.astype(np.float32).astype(float)  # A deep valley shows the rounding of the samples
    power = np.abs(librosa.stft(y, n_fft=n_fft, hop_length=512)) ** 2
    cents = tuning_cents(torch.from_numpy(power.T), sr / n_fft)
    assert cents == round(100 * librosa.estimate_tuning(S=power, sr=sr))
    chroma = Chroma(sr=sr, n_fft=n_fft).compute(torch.from_numpy(power).float())
    found = tuning_cents(torch.from_numpy(power.T).float(), sr / n_fft)
    np.testing.assert_allclose(chroma, librosa.feature.chroma_stft(S=power, sr=sr, tuning=found / 100), atol=1e-4)
    contrast = SpectralContrast(sr=sr, n_fft=n_fft, hop=512)(Sound(y.astype(np.float32), sr))
    bins = np.fft.rfftfreq(n_fft, 1 / sr)  # librosa's releases round a bin on the edge of a band in different ways
    np.testing.assert_allclose(contrast, librosa.feature.spectral_contrast(S=power**0.5, sr=sr, freq=bins), atol=0.01)


def test_contrast_names_a_rate_that_is_too_low():
    with pytest.raises(EscError, match="sr must be above 12800"):
        SpectralContrast(sr=8000)


def test_eann_mfcc_matches_librosa():
    sound = synthesize("knock", sr=16000)
    y = scipy.signal.lfilter([1, -0.97], 1, sound.samples)
    expected = librosa.feature.mfcc(y=y, sr=16000, n_mfcc=40, n_fft=1024, hop_length=256, fmin=50)
    np.testing.assert_allclose(MFCC(sr=16000, n_fft=1024, hop=256, fmin=50)(PreEmphasis()(sound)), expected, atol=0.01)


@pytest.mark.parametrize("feature", [L3M(), MFCC(), Tonnetz(), SpectralContrast(), ZeroCrossing(), GTCC(), NBACF()])
def test_a_batch_equals_its_rows(feature):
    rows = [gain * synthesize(kind, sr=feature.sr).samples[:30000] for kind, gain in [("beep", 1), ("wind", 0.001)]]
    batch = feature.batch(torch.tensor(np.stack(rows)))
    for found, row in zip(batch, rows, strict=True):
        np.testing.assert_allclose(found, feature(Sound(row, feature.sr)), atol=0.01, rtol=1e-3)


def test_gammatone_filters_match_scipy():
    centres, ours = gammatone_centres(48000, 48).numpy(), gammatone_power(48000, 48, 4096).numpy()
    step = 9.26 / 48 * np.log((24000 + 9.26 * 24.7) / (20 + 9.26 * 24.7))
    np.testing.assert_allclose(
        centres[::-1], (24000 + 9.26 * 24.7) * np.exp(-np.arange(1, 49) * step / 9.26) - 9.26 * 24.7
    )
    for centre, power in zip(centres, ours, strict=True):
        taps = scipy.signal.gammatone(centre, "fir", numtaps=2880, fs=48000)[0]
        gain = np.abs(scipy.signal.freqz(taps, worN=[centre], fs=48000)[1])
        np.testing.assert_allclose(power, np.abs(np.fft.rfft(taps / gain, 4096)) ** 2, atol=0.005)


def test_gammatone_bands_follow_filtering_in_time():
    sound = synthesize("engine", sr=48000)
    filters = [
        scipy.signal.gammatone(c, "fir", numtaps=2880, fs=48000)[0] for c in gammatone_centres(48000, 48).tolist()
    ]
    expected = np.array([np.mean(scipy.signal.fftconvolve(sound.samples, taps) ** 2) for taps in filters])
    difference = 10 * np.log10(Gammatone()(sound).mean(1).numpy() / expected)[8:]
    assert np.ptp(difference) < 3


def test_cepstra_match_a_plain_version():
    sound = synthesize("chirp", sr=48000)
    power = np.abs(librosa.stft(sound.samples, n_fft=2048, hop_length=720, win_length=1440)) ** 2
    edges, hertz = np.r_[np.linspace(20, 1000, 15), np.geomspace(1000, 22000, 36)[1:]], np.fft.rfftfreq(2048, 1 / 48000)
    triangles = [np.interp(hertz, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(48)]
    for feature, bank in [(LinLogMFCC(), np.array(triangles)), (GTCC(), gammatone_power(48000, 48, 2048).numpy())]:
        expected = scipy.fft.dct(librosa.power_to_db(bank @ power), axis=0, norm="ortho")[:13]
        np.testing.assert_allclose(feature(sound), expected, atol=0.01)


def test_a_weighting_matches_the_standard_table():
    table = {
        31.62: -39.4,
        63.1: -26.2,
        125.9: -16.1,
        251.2: -8.6,
        501.2: -3.2,
        1000: 0,
        1995: 1.2,
        7943: -1.1,
        15849: -6.6,
    }
    np.testing.assert_allclose(10 * a_weighting(torch.tensor(list(table))).log10(), list(table.values()), atol=0.06)


@pytest.mark.parametrize("hertz", [200, 800, 3000])
def test_nbacf_of_a_tone(hertz):
    energy, duration, delay, height, crossings = NBACF()(tone(hertz, 0.5, 48000)).reshape(5, 48)
    band = energy.argmax()
    assert band == (gammatone_centres(48000, 48) - hertz).abs().argmin()
    assert delay[band] == pytest.approx(1 / hertz)
    assert height[band] > 0.98
    assert duration[band] > 0.049
    assert crossings[band] == pytest.approx(2 * hertz, abs=20)


@pytest.mark.parametrize("kind", ["wind", "knock"])
def test_nbacf_matches_a_plain_version(kind):
    samples = synthesize(kind, sr=48000).samples[:30000]
    found, expected = NBACF()(Sound(samples, 48000)).numpy().reshape(5, -1), plain_nbacf(samples).reshape(5, -1)
    for ours, plain, tolerance in zip(found, expected, [0.1, 1e-3, 1e-4, 0.01, 45], strict=True):
        assert (np.abs(ours - plain) <= tolerance).mean() > 0.94
