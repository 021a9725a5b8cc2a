import librosa
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import write
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from esc_fastai.all import (
    Backbone,
    Clip,
    Gain,
    Looped,
    Probe,
    Recipe,
    Sound,
    cross_validate,
    load_clips,
    load_model,
    synthesize,
    train,
)
from esc_fastai.images.windows import window_positions
from esc_fastai.models.statistics import band_statistics

PROBE = Recipe("probe", Looped(), Probe())


@given(st.integers(1, 500), st.integers(1, 60))
def test_windows_cover_the_sound(length, width):
    positions = window_positions(length, width).numpy()
    assert positions.shape[1] == width and positions.min() == 0 and positions.max() < length
    assert length - len(np.unique(positions)) <= width / 10 + 1e-9


def test_looped_is_librosas_log_mel_at_any_gain():
    view, sound = Looped(seconds=6), synthesize("wind").resample(44100)
    mel = librosa.feature.melspectrogram(y=librosa.effects.trim(sound.samples)[0], sr=44100, hop_length=862)
    expected = np.tile(255 + librosa.power_to_db(mel, ref=np.max) * 255 / 80, 10)[::-1, :307]
    for each in (view, view.after(Gain(-30))):
        np.testing.assert_allclose(each(sound)[0], expected, atol=1)
    assert not view(Sound(np.zeros(9000, np.float32), 8000)).any()


@pytest.mark.parametrize("samples", [np.zeros(9000), np.ones(1), np.full(300_000, 1e4)])
def test_odd_sounds_have_a_looped_picture(samples):
    assert Looped(seconds=2)(Sound(samples.astype(np.float32), 8000)).shape[1:] == (128, 102)


def test_the_head_is_scikit_learns_ridge_with_balanced_classes(clips, tiny):
    uneven = clips.drop(range(7))
    model = train(uneven, PROBE, **tiny)
    view, net = model.views[0], model.classifier.cpu()
    with torch.no_grad():
        inputs = [view.to_input(torch.from_numpy(view(path))) for path in uneven.path]
        x, found = (torch.cat([net.through(each, stop=stop) for each in inputs]).numpy() for stop in (2, 3))
    counts = np.array([len(each) for each in inputs])
    weights = np.repeat(len(uneven) / 3 / uneven.groupby("label").label.transform("size").to_numpy() / counts, counts)
    scaler = StandardScaler().fit(x, sample_weight=weights)
    deviation = np.sqrt(scaler.var_)
    x = (x - scaler.mean_) / deviation.clip(deviation.mean() / 100)
    targets = pd.get_dummies(uneven.label.repeat(counts)).to_numpy(float)
    expected = Ridge(model.spec.penalty * x.shape[1]).fit(x, targets, weights).predict(x)
    np.testing.assert_allclose(found / 10, expected, atol=2e-3)


def test_the_length_follows_the_training_clips_only(clips, tiny, tmp_path):
    assert train(clips, "quick", **tiny).views[0].parts[0].seconds < 5
    long = clips.copy()
    for i in clips.index[clips.fold == 1]:
        sound = synthesize(clips.label[i], seed=100 + i)
        long.loc[i, "path"] = str(
            write(tmp_path / f"{i}.wav", Sound(np.resize(sound.samples, 25 * sound.sr), sound.sr))
        )
    assert train(long, "quick", **tiny).views[0].parts[0].seconds == 10

    result = cross_validate(long, "quick", folds=1, **tiny)
    model = load_model(train(long[long.fold != 1], "quick", **tiny).save(tmp_path / "model"))
    assert len(model.render(Clip(result.predictions.path.iloc[0]))) > 5
    found = model.predict(result.predictions.path, window=25, probabilities=True)
    np.testing.assert_allclose(found[list(model.classes)], result.probabilities, atol=1e-4)


def test_other_weights_do_not_meet_the_cache(clips, tiny, tmp_path):
    state, heads = load_file(tiny["weights"]), []
    for scale in (1, -1):
        save_file(state | {"conv1.0.weight": scale * state["conv1.0.weight"]}, tmp_path / "w.safetensors")
        heads.append(train(clips, PROBE, arch=tiny["arch"], weights=tmp_path / "w.safetensors").classifier.head.bias)
    assert not torch.allclose(*heads)


def test_a_network_trains_on_clips_with_several_windows(clips, tiny):
    result = cross_validate(clips, "strategy2", view=Looped(seconds=0.7), folds=1, epochs=1, lr=1e-3, **tiny)
    assert result.folds[0].examples > len(result.predictions)


def test_quick_on_a_fold_of_esc10(real):
    assert cross_validate(load_clips(real / "esc10"), "quick", folds=1).accuracy > 0.9


@pytest.mark.parametrize(
    ("arch", "width"),
    [("densenet121", (256 + 512 + 1024) * 28), ("torchvision:resnet18", (64 + 128 + 256) * 28), ("test_vit", 64)],
)
def test_what_a_probe_reads(arch, width):
    net = Probe(Backbone(arch)).build((3, 128, 102), 2, pretrained=False)
    assert net.head.weight.shape == (2, width)


def test_format_1_of_a_probe():
    """Stored heads depend on these names and on the order of the statistics."""
    names = Probe(Backbone("resnet18")).build((3, 32, 32), 2, pretrained=False).state_dict().keys()
    assert {"scale.mean", "body.layers.0.weight", "body.layers.6.1.bn2.bias", "head.weight", "head.bias"} <= names
    maps = torch.tensor([[0.0, 2], [0, 4], [0, 6], [0, 8]])[None, None]
    means = [1, 2, 3, 4, 1.5, 3.5, 2.5]
    assert band_statistics(maps)[0].tolist() == [factor * mean for factor in (1, 1, 2, 2) for mean in means]
