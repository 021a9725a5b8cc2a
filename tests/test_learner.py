import gc
import subprocess
import sys
from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pytest
import timm
import torch
import torchvision
from fastai.data.transforms import Normalize
from fastai.vision.learner import vision_learner
from safetensors.torch import load_file

from esc_fastai.all import (
    EANN,
    RECIPES,
    Backbone,
    CategoryBlock,
    ClassificationInterpretation,
    ColReader,
    DataBlock,
    EscError,
    Learner,
    MixUp,
    Phase,
    RecordingSplitter,
    Schedule,
    SoundDataLoaders,
    SoundModel,
    SpectrogramBlock,
    TimeMask,
    cross_validate,
    load_audio,
    load_model,
    restyle,
    sound_learner,
    train,
)
from esc_fastai.models import hardware
from esc_fastai.models.net import SoundNet
from esc_fastai.training import feed, fit


def snapshot(learn):
    return [[p.detach().clone() for p in group if p.ndim > 1] for group in learn.model.groups()]


def moved(learn, before):
    return [
        max((p - q).abs().max().item() for p, q in zip(*pair, strict=True))
        for pair in zip(snapshot(learn), before, strict=True)
    ]


@pytest.mark.parametrize("view", ["M-NC", "NA-2"])
def test_the_fastai_workflow(clips, tiny, tmp_path, view):
    clips["label"] = clips.label.replace("beep", r"$\nope$")
    dls = SoundDataLoaders.from_clips(clips, restyle(view, size=(32, 48)), valid_fold=2, bs=12, batch_tfms=[TimeMask()])
    learn = sound_learner(dls, **tiny, path=tmp_path, cbs=[MixUp(0.2)])
    assert type(learn) is Learner
    assert 1e-7 < learn.lr_find(num_it=20).valley < 10
    before = snapshot(learn)
    learn.fit_one_cycle(1, 3e-3)
    assert [change > 0 for change in moved(learn, before)] == [False, False, True]
    learn.unfreeze()
    before = snapshot(learn)
    learn.fit_one_cycle(1, slice(1e-5, 1e-3))
    early, late, head = moved(learn, before)
    assert 0 < 3 * early < late < head / 3
    learn.fine_tune(1)

    interpretation = ClassificationInterpretation.from_learner(learn)
    assert interpretation.confusion_matrix().sum() == 6
    for show in (dls.show_batch, dls.valid.show_batch, learn.show_results, lambda: interpretation.plot_top_losses(6)):
        plt.close("all")
        show()
        plt.gcf().canvas.draw()
        assert plt.gcf().axes[0].images[0].get_array().shape == (32, 48, 3)

    valid, expected = clips[clips.fold == 2], learn.get_preds()[0]
    model = load_model(SoundModel.from_learner(learn).save(tmp_path / "model"))
    for found in [
        learn.get_preds(dl=dls.test_dl(list(valid.path)))[0],
        learn.get_preds(dl=dls.test_dl(valid, with_labels=True))[0],
        torch.stack([learn.predict(load_audio(path))[2] for path in valid.path]),
        torch.tensor(model.predict(valid.path, probabilities=True)[list(dls.vocab)].values),
    ]:
        torch.testing.assert_close(found.float(), expected, atol=1e-5, rtol=0)


def test_your_own_datablock(clips, tiny):
    def loaders(**options):
        blocks = SpectrogramBlock(restyle("NA-1", size=32)), CategoryBlock
        block = DataBlock(
            blocks, get_x=ColReader("path"), get_y=ColReader("label"), splitter=RecordingSplitter(), **options
        )
        return block.dataloaders(clips, bs=8, num_workers=0)

    learn = sound_learner(loaders(), **tiny)
    learn.fit(1)
    assert learn.predict(clips.path[0])[0] == SoundModel.from_learner(learn).predict(clips.path[0]).predicted[0]
    with pytest.raises(EscError, match="Normalize changes validation"):
        SoundModel.from_learner(sound_learner(loaders(batch_tfms=[Normalize.from_stats(0.5, 0.2)]), **tiny))


def test_other_networks_on_our_loaders(clips):
    stock = vision_learner(SoundDataLoaders.from_clips(clips, restyle("LM", size=32)), "test_resnet", pretrained=False)
    small = sound_learner(SoundDataLoaders.from_clips(clips, RECIPES["ann"].views), EANN(widths=(4, 8)))
    for learn in (stock, small):
        learn.fit(1)
        assert learn.predict(clips.path[0])[2].sum() == pytest.approx(1)


def test_export_in_a_new_process_and_spawned_workers(clips, tiny, tmp_path):
    learn = sound_learner(SoundDataLoaders.from_clips(clips, "NA-1", batch_tfms=[TimeMask()]), **tiny, path=tmp_path)
    learn.fit(1)
    learn.export()
    (tmp_path / "use.py").write_text(
        "import sys, torch\n"
        "from fastai.learner import load_learner\n"
        "if __name__ == '__main__':\n"
        "    torch.multiprocessing.set_start_method('spawn', force=True)\n"
        "    learn = load_learner('export.pkl')\n"
        "    spawned = learn.get_preds(dl=learn.dls.test_dl(sys.argv[1:], num_workers=1))[0][0]\n"
        "    torch.save([learn.predict(sys.argv[1])[2], spawned], 'found.pt')\n"
    )
    subprocess.run([sys.executable, "use.py", clips.path[0]], cwd=tmp_path, check=True, timeout=200)
    torch.testing.assert_close(torch.load(tmp_path / "found.pt"), [learn.predict(clips.path[0])[2]] * 2)


def test_densenet161_is_the_default_and_loads_from_a_file(clips, tmp_path):
    source = torchvision.models.densenet161().eval()
    old_names = {key.replace(".norm1.", ".norm.1."): value for key, value in source.state_dict().items()}
    torch.save(old_names, tmp_path / "weights.pth")
    dls, x = SoundDataLoaders.from_clips(clips, restyle("LM", size=32)), torch.rand(2, 3, 32, 32)
    for arch in [(), (torchvision.models.densenet161,)]:
        learn = sound_learner(dls, *arch, weights=tmp_path / "weights.pth")
        net = load_model(SoundModel.from_learner(learn).save(tmp_path / "model")).classifier
        assert net.stages[0][-1] is net.body.features.denseblock2
        torch.testing.assert_close(net.through(x, stop=2)[:, 2208:], source.features(net.scale(x)).relu().mean((2, 3)))


@pytest.mark.parametrize(
    "arch", ["test_efficientnet", "test_convnext", "test_vit", "test_nfnet", torchvision.models.resnet18]
)
def test_any_backbone_has_three_groups(arch):
    net = Backbone(arch).build((3, 105, 218), 4, pretrained=False)
    net(torch.rand(2, 3, 105, 218)).sum().backward()
    assert all(net.groups())
    assert sum(map(len, net.groups())) == len([p for p in net.parameters() if p.grad is not None])


def test_weights_that_cannot_be_had_are_an_error(sounds, tiny, tmp_path, cli, monkeypatch):
    (tmp_path / "notes.pth").write_text("notes")
    torch.save(timm.create_model("resnet34").state_dict(), tmp_path / "deeper.pth")
    for file, cause in [("notes.pth", "is not a"), ("deeper.pth", "does not hold weights"), ("gone.pth", "no such")]:
        with pytest.raises(EscError, match=f"{file}: {cause}"):
            train(sounds, arch="resnet18", weights=tmp_path / file)

    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(timm, "create_model", offline)
    message = cli("train", sounds, "--out", tmp_path, code=1).stderr.splitlines()[-1]
    assert all(part in message for part in ["convnext", "Kaggle", "--weights", "--arch"])


@pytest.mark.parametrize("frozen", [1, 2])
def test_frozen_weights_do_not_change_and_storing_outputs_changes_nothing(clips, quick, monkeypatch, frozen):
    recipe = replace(RECIPES["strategy1"], schedule=Schedule([Phase(2, frozen)]))
    monkeypatch.setattr(hardware, "half_type", lambda device: None)
    monkeypatch.setattr(feed, "example_loaders", in_order := partial(feed.example_loaders, shuffle=False))
    monkeypatch.setattr(fit, "example_loaders", in_order)
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, x: x)
    original, used = load_file(quick["weights"]), []
    monkeypatch.setattr(fit, "LaterStages", lambda net, first: used.append(first) or feed.LaterStages(net, first))
    stored = train(clips, recipe, **quick)
    if frozen == 1:
        monkeypatch.setattr(fit, "MEMORY_BYTES", 0)
    else:
        monkeypatch.setattr(fit._Feed, "varies", lambda self: True)
        monkeypatch.setattr(fit, "reestimate_frozen_norms", lambda *_: None)
    streamed = train(clips, recipe, **quick)
    assert used == [frozen, 0]

    for net in (stored.classifier, streamed.classifier):
        fixed = {id(p) for group in net.groups()[:frozen] for p in group}
        assert {id(p) for name, p in net.body.named_parameters() if torch.equal(p, original[name])} == fixed
    torch.testing.assert_close(streamed.classifier.state_dict(), stored.classifier.state_dict(), atol=2e-3, rtol=0.01)
    first, second = (model.predict(clips, probabilities=True).iloc[:, 5:] for model in (stored, streamed))
    np.testing.assert_allclose(first, second, atol=5e-3)


def test_strategy2_rates(clips, quick, monkeypatch):
    def rates(**changes):
        [fold] = cross_validate(clips, "strategy2", folds=1, **(quick | changes)).folds
        return [(pytest.approx(epoch["lr"]), epoch["lr_from"]) for epoch in fold.history]

    assert rates(lr=0.006) == [(0.006, "given"), (0.002, "given")]
    monkeypatch.setattr(fit, "valley_rate", lambda **sweep: None)
    assert rates(lr=None) == [(0.003, "fallback"), (0.001, "fallback")]
    valleys = iter([0.009, 0.0005])
    monkeypatch.setattr(fit, "valley_rate", lambda **sweep: next(valleys))
    assert rates(lr=None) == [(0.009, "lr_find"), (0.0005, "lr_find")]


def test_mixed_precision_only_where_it_is_native(monkeypatch):
    net, seen = Backbone("test_resnet").build((3, 32, 32), 2, pretrained=False), []
    net.body.layer1.register_forward_hook(lambda layer, x, y: seen.append(y))
    for flags in ("avx2", "avx2 avx512_bf16"):
        monkeypatch.setattr(hardware, "_cpu_info", lambda flags=flags: flags)
        assert net.train()(torch.rand(2, 3, 32, 32)).dtype == torch.float32
    net.eval()(torch.rand(2, 3, 32, 32))
    assert [y.dtype for y in seen] == [torch.float32, torch.bfloat16, torch.float32]
    assert all(y.is_contiguous(memory_format=torch.channels_last) for y in seen)


@pytest.mark.filterwarnings("ignore")
def test_float16_trains_with_loss_scaling(clips, tiny, monkeypatch):
    for module in ("models.hardware", "training.learner"):
        monkeypatch.setattr(f"esc_fastai.{module}.half_type", lambda device: torch.float16)
    learn = sound_learner(SoundDataLoaders.from_clips(clips, restyle("LM", size=16), bs=24), **tiny)
    before = snapshot(learn)
    learn.fit(8)
    assert "LossScaling" in str(learn.cbs)
    assert 0 < moved(learn, before)[2] < 1


def test_running_out_of_gpu_memory_names_bs(clips, quick, monkeypatch):
    def exhausted(*args):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(Learner, "_backward", exhausted)
    with pytest.raises(EscError, match="--bs"):
        train(clips, "strategy2", **quick)


def test_strategy_1_shares_an_untouched_body_between_folds(clips, quick, tmp_path, monkeypatch):
    monkeypatch.setenv("ESC_FASTAI_CACHE", str(tmp_path))
    seen, through = [], SoundNet.through

    def counted(net, x, first=0, stop=3):
        seen.append(len(x) if first == 0 else 0)
        return through(net, x, first, stop)

    monkeypatch.setattr(SoundNet, "through", counted)
    cold = cross_validate(clips, "strategy1", **quick)
    assert sum(seen) == 2 * len(clips)  # Once for all the training, and once to be scored
    np.testing.assert_array_equal(cross_validate(clips, "strategy1", **quick).probabilities, cold.probabilities)
    state, original = train(clips, "strategy1", **quick).classifier.body.state_dict(), load_file(quick["weights"])
    assert all(value.cpu().equal(original[name]) for name, value in state.items())


def test_training_keeps_no_tensor_for_each_step(clips, monkeypatch):
    alive = []

    def count(record):
        gc.collect()
        alive.append(sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects()))

    monkeypatch.setattr(fit._Record, "before_train", count, raising=False)
    train(clips, "conv1d", epochs=4)
    assert alive[1] == alive[3]
