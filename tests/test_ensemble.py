"""The model of quick and default."""

import numpy as np
import pytest
import torch
from helpers import tone
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge

from esc_fastai.all import (
    OTHER,
    EscWarning,
    Roughen,
    Sound,
    load_audio,
    load_clips,
    load_model,
    save_weights,
    synthesize,
    train,
)
from esc_fastai.ensemble import solve
from esc_fastai.ensemble.head import Head
from esc_fastai.models import hardware
from esc_fastai.models.ridge import ridge_leaving_out
from esc_fastai.tasks.single import Single


@pytest.fixture(scope="module")
def model(sounds):
    return train(sounds, "quick")


@settings(max_examples=15)
@given(st.lists(st.integers(0, 5), min_size=6, max_size=20).filter(lambda groups: len(set(groups)) > 1))
def test_held_out_scores_equal_solving_again_without_the_recording(groups):
    torch.manual_seed(0)
    groups, x, y = np.array(groups), torch.randn(len(groups), 30).double(), torch.randn(len(groups), 2).double()
    penalties = torch.rand(len(groups)).double() + 0.5
    found = ridge_leaving_out(x @ x.T, y, penalties, groups)[1]
    for group in set(groups):
        others = groups != group
        again = KernelRidge(1).fit(x[others].numpy(), y[others].numpy(), 1 / penalties[others].numpy())
        np.testing.assert_allclose(found[~others], again.predict(x[~others].numpy()), atol=1e-6)


@pytest.mark.parametrize("rows_at_once", [6000, 400])
def test_confidence_means_what_it_says_although_recordings_repeat(monkeypatch, rows_at_once):
    monkeypatch.setattr(solve, "PART_ROWS", rows_at_once)
    torch.manual_seed(0)
    centres, classes = torch.randn(5, 400) / 9, torch.arange(3000) % 5
    x = centres[classes] + torch.randn(3000, 400)
    copies = x[:300].repeat(3, 1) + torch.randn(900, 400) / 10
    head, truth = Head([400], 5, Single()), np.eye(5, dtype=bool)[classes[:300].repeat(3)]
    solve.solve_head(head, lambda rows: copies[rows], truth, np.tile(np.arange(300), 3), (1,))
    confidence, said = head(x[300:]).max(1)
    assert 0.3 < confidence.mean().item() == pytest.approx((said == classes[300:]).float().mean().item(), abs=0.08)


@given(st.integers(0, 99), st.floats(1e-4, 1))
def test_a_rough_copy_is_still_its_sound(seed, level):
    high = Sound(tone(12000, 0.5, 44100).samples * np.float32(level), 44100)
    rough = Roughen(seed)(high).samples
    assert len(high) <= len(rough) <= 3 * len(high)
    assert np.square(rough).sum() == pytest.approx(np.square(high.samples).sum(), rel=0.05)


def test_a_stranger_gets_a_low_confidence_and_in_a_timeline_no_class(model):
    strangers = [synthesize(kind, seed=seed) for kind in ("chirp", "siren") for seed in range(5)]
    with pytest.warns(EscWarning, match="Unlike the training clips"):
        whole = model.predict(strangers)
    assert whole.predicted.isin(model.classes).all() and (whole.confidence > 0.9).mean() <= 0.1
    timeline = model.predict(strangers, window=5)
    assert (timeline.predicted == OTHER).mean() >= 0.3 and timeline.confidence[timeline.predicted == OTHER].isna().all()
    assert OTHER not in set(model.detect(strangers).label)


def test_a_sliver_is_not_looped_into_a_class(model):
    wind = synthesize("wind", seed=50).samples[:33075]
    timeline = model.predict(np.pad(wind, (2000, 31075)), sr=22050, window=1.5)
    assert list(timeline.predicted) == ["wind", OTHER]


def test_answers_depend_on_neither_the_batch_nor_the_precision(model, clips, monkeypatch):
    together = model.predict(clips, probabilities=True).iloc[:, 5:]
    alone = [model.predict(path, probabilities=True).iloc[0, 5:].astype(float) for path in clips.path[::7]]
    np.testing.assert_allclose(alone, together[::7], atol=2e-3)
    monkeypatch.setattr(hardware, "half_type", lambda device: None)
    np.testing.assert_allclose(model.predict(clips, probabilities=True).iloc[:, 5:], together, atol=0.02)


def test_alike_sounds_get_close_vectors(model):
    vectors = model.embed([synthesize(kind, seed=seed) for kind in ("beep", "wind") for seed in (50, 51)])
    likeness = vectors @ vectors.T - 9 * np.eye(4)
    assert list(likeness.argmax(1)) == [1, 0, 3, 2]


def test_saved_weights_need_no_network(sounds, model, tmp_path, monkeypatch):
    save_weights("quick", tmp_path)
    for function in ("huggingface_hub.hf_hub_download", "timm.models._builder.load_pretrained"):
        monkeypatch.setattr(function, lambda *a, **k: pytest.fail("downloaded"))
    offline = load_model(train(sounds, "quick", weights=tmp_path).save(tmp_path / "model"))
    torch.testing.assert_close(offline.classifier.state_dict(), model.classifier.state_dict(), atol=1e-3, rtol=1e-2)


def test_quick_holds_on_a_telephone_and_in_hiss(real):
    clips, rng = load_clips(real / "esc10"), np.random.default_rng(0)
    model, test = train(clips[clips.fold.isin([2, 3])], "quick"), clips[clips.fold == 1][::2]
    clean = [load_audio(path) for path in test.path]
    hissing = [Sound(each.samples + rng.normal(0, 10**-2.5, len(each)).astype(np.float32), each.sr) for each in clean]
    scores = [
        (model.predict(each).predicted == test.label.values).mean()
        for each in (clean, hissing, [sound.resample(8000) for sound in clean])
    ]
    assert scores[0] > 0.85 and min(scores) > scores[0] - 0.13
