from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from esc_fastai.all import (
    Backbone,
    EscError,
    Joined,
    Looped,
    Probe,
    Recipe,
    SoundDataLoaders,
    cross_validate,
    get_recipe,
    load_model,
    sound_learner,
    train,
)
from esc_fastai.data.examples import Example
from esc_fastai.models import probe as solve
from esc_fastai.models.banded import excerpts
from esc_fastai.models.ridge import stratified_parts
from esc_fastai.training.feed import balanced


def test_it_learns_and_a_saved_model_predicts_as_validation_did(clips, tiny, tmp_path):
    result = cross_validate(clips, "tuned", folds=1, epochs=8, **tiny)
    model = load_model(train(clips[clips.fold != 1], "tuned", epochs=8, **tiny).save(tmp_path / "model"))
    found = model.predict(result.predictions.path, probabilities=True)
    np.testing.assert_allclose(found[list(model.classes)], result.probabilities, atol=1e-4)
    assert result.accuracy > 0.8
    history = result.folds[0].history
    assert [epoch["valid_loss"] is not None for epoch in history] == [False, True] * 4
    assert history[-1]["train_loss"] < history[0]["train_loss"]

    probe, tuned = (member.body.layers[0][0].weight.cpu() for member in model.classifier.body)
    original = Backbone(**tiny).build((3, 32, 32), 2).body.conv1[0].weight
    assert probe.equal(original) and not tuned.equal(original)
    examples = model.views[0](clips.path[0])
    heat = model.classifier.evidence(model.views[0], examples, model.classes.index(clips.label[0]))
    assert heat.shape == examples.shape and heat.max() > 0


def test_each_half_is_right_by_itself(clips):
    model, new = train(clips[clips.fold > 2], "tuned", epochs=12, bs=6, arch="resnet18.a1_in1k"), clips[clips.fold <= 2]
    for half in model.classifier.body:
        assert (replace(model, classifier=half).predict(new).predicted == new.label.values).mean() > 0.7


@pytest.mark.parametrize("view", ["M-NC", ["LM", "L2M"]])
def test_it_takes_the_papers_pictures(clips, tiny, view):
    assert cross_validate(clips, "tuned", view=view, folds=1, epochs=1, **tiny).accuracy > 0.6


def test_it_takes_a_vision_transformer(clips, tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "vit.safetensors")
    model = train(clips, "tuned", arch="test_vit", weights=tmp_path / "vit.safetensors", epochs=1)
    assert (load_model(model.save(tmp_path / "model")).predict(clips.path).predicted == clips.label).mean() > 0.6


def test_a_learner_takes_one_member_only(clips, tiny):
    dls, model = SoundDataLoaders.from_clips(clips), get_recipe("tuned", **tiny).model
    assert len(sound_learner(dls, model.tuned).opt.param_lists) == 3
    with pytest.raises(EscError, match="Banded"):
        sound_learner(dls, model)


@given(st.integers(8, 130), st.integers(8, 520))
def test_an_excerpt_is_a_run_of_its_own_pictures_columns(height, width):
    torch.manual_seed(0)
    grid = torch.stack(torch.meshgrid(*(torch.arange(n) for n in (4, height, width)), indexing="ij"), 1)
    picture, rows, columns = excerpts(grid.float()).unbind(1)
    assert picture.equal(grid[:, 0, :, : picture.shape[2]].float()) and min(96, width) <= picture.shape[2] <= width
    assert (rows - torch.arange(height)[:, None]).abs().max() <= 4
    assert ((columns.diff(dim=2) % width).mean((1, 2)) - 1).abs().max() < 0.3


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6))
def test_balancing_lifts_rare_classes_and_drops_nothing(sizes):
    examples = [Example(i, str(label), None) for label, size in enumerate(sizes) for i in range(size)]
    found = balanced(examples)
    assert set(found) == set(examples) and len(found) <= 2.5 * len(examples)
    assert min(Counter(example.label for example in found).values()) >= np.mean(sizes) * 2 / 3


@given(st.lists(st.integers(0, 4), min_size=1, max_size=200), st.integers(1, 9))
def test_every_part_has_every_class(targets, count):
    parts = stratified_parts(np.array(targets), count)
    assert set(np.concatenate(parts)) == set(range(len(targets)))
    assert all({targets[i] for i in part} == set(targets) for part in parts)
    assert max(map(len, parts)) <= len(targets) / count + 8 * len(set(targets))


def test_a_probe_too_large_for_memory_is_the_mean_of_its_parts(clips, tiny, monkeypatch):
    recipe = Recipe("probe", Looped(seconds=3), Probe(Backbone(**tiny)))
    halves = [train(half, recipe).classifier.head.weight for half in (clips[::2], clips[1::2])]
    monkeypatch.setattr(solve, "PART_ROWS", 15)
    torch.testing.assert_close(train(clips, recipe).classifier.head.weight, sum(halves) / 2)


@pytest.mark.parametrize("make", [lambda: timm.create_model("densenet121"), torchvision.models.densenet121])
def test_a_densenet_computes_what_its_source_does(make, tmp_path):
    source, x = make().eval(), torch.rand(2, 3, 70, 90)
    save_file(source.state_dict(), tmp_path / "w.safetensors")
    arch = "densenet121" if hasattr(source, "pretrained_cfg") else make
    net = Backbone(arch, tmp_path / "w.safetensors").build(x.shape[1:], 2).eval()
    assert type(list(net.body.features.transition1)[-1]) is torch.nn.Conv2d
    found = []
    for model in (net.body, source):
        maps = model.double().train().features(x.double())
        found.append((maps, torch.autograd.grad(maps.sin().sum(), model.features.conv0.weight)))
    torch.testing.assert_close(*found, rtol=1e-5, atol=1e-6)


def test_format_1_of_a_joined_model():
    """Stored models depend on these names, on the probe's second picture, and on the scale of each member."""
    net = Joined(Backbone("resnet18")).build((3, 32, 32), 2, pretrained=False)
    state = net.state_dict()
    assert state["body.0.head.weight"].shape == (2, 25088) and state["body.1.head.2.weight"].shape == (2, 12544)
    assert {"body.0.body.layers.0.weight", "body.1.body.layers.6.1.bn2.bias"} <= state.keys()
    for key, value in {"0.head.weight": 0, "0.head.bias": 2, "1.head.0.weight": 0, "1.head.0.bias": 1}.items():
        state[f"body.{key}"].fill_(value)
    state["body.1.head.2.weight"].fill_(1 / 1024)
    taps, x = net.body[0].body, torch.tensor([0.0, 1, 5]).expand(1, 3, 32, 3)
    both, taps.contrast = taps(x), False
    contrast = torch.tensor([-2.2, -1.6, 2.2]).expand_as(x)
    torch.testing.assert_close(both, torch.cat([taps(x), taps(contrast)], 1), atol=1e-3, rtol=1e-3)
    taps.contrast = True
    assert net(torch.rand(1, 3, 32, 32))[0].tolist() == pytest.approx([0.5 * 2 + 0.75] * 2, abs=1e-3)
