import numpy as np
import pytest
import torch
from helpers import scene

from esc_fastai.all import (
    GTCC,
    L3M,
    MFCC,
    NBACF,
    VIEWS,
    Chroma,
    FrequencyMask,
    LogMel,
    TimeCrop,
    TimeMask,
    TimeRoll,
    ZeroCrossing,
    load_model,
    synthesize,
    train,
)
from esc_fastai.training.transforms import with_tiles

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("feature", [LogMel(), L3M(), MFCC(), GTCC(), NBACF(), Chroma(), ZeroCrossing()])
def test_features_equal_the_cpus(feature):
    waves = torch.tensor(np.stack([synthesize(kind, sr=feature.sr).samples[:30000] for kind in ("knock", "wind")]))
    found = feature.batch(waves.cuda())
    assert found.is_cuda
    assert ((found.cpu() - feature.batch(waves)).abs() < 0.01).float().mean() > 0.98


@pytest.mark.parametrize("transform", [TimeMask(), FrequencyMask(), TimeRoll(), TimeCrop()])
def test_batch_transforms_stay_on_the_gpu(transform):
    batch = with_tiles(VIEWS["M-NC"], VIEWS["M-NC"](synthesize("chirp"))).repeat(8, 1, 1, 1).cuda()
    changed = transform.apply(batch)
    assert changed.is_cuda and not torch.equal(changed, batch)


@pytest.mark.parametrize("half", [None, torch.float16], ids=["native", "as on a T4"])
@pytest.mark.parametrize("name", ["tuned", "strategy1", "strategy2", "eann"])
def test_a_gpu_model_is_finite_and_predicts_alike_on_the_cpu(clips, tiny, tmp_path, monkeypatch, name, half):
    for module in ("models.hardware", "training.learner") if half else ():
        monkeypatch.setattr(f"esc_fastai.{module}.half_type", lambda device: half)
    model = train(clips, name, epochs=3, **({} if name == "eann" else tiny))
    assert all(p.is_cuda and p.isfinite().all() for p in model.classifier.parameters())
    on_gpu = model.predict(clips, probabilities=True)
    on_cpu = load_model(model.save(tmp_path), device="cpu").predict(clips, probabilities=True)
    np.testing.assert_allclose(on_gpu[list(model.classes)], on_cpu[list(model.classes)], atol=1e-4)


def test_the_ensemble_and_a_detector_answer_alike_on_the_cpu(clips, detector, tmp_path):
    model = train(clips, "quick")
    assert all(p.is_cuda for p in model.classifier.parameters())
    on_cpu = load_model(model.save(tmp_path), device="cpu")
    assert model.predict(clips).predicted.equals(on_cpu.predict(clips).predicted)
    sound = scene([("siren", 5), ("engine", 12)])
    first, second = (load_model(detector, device=device).detect(sound) for device in ("cuda", "cpu"))
    assert list(first.label) == list(second.label)
