import shutil

import numpy as np
import pytest
import torch
from helpers import tone

from esc_fastai.all import (
    RECIPES,
    EscError,
    EscWarning,
    SoundDataLoaders,
    SoundModel,
    cross_validate,
    get_recipe,
    load_model,
    sound_learner,
    train,
)
from esc_fastai.models.statistics import time_statistics
from esc_fastai.models.whisper import Whisper

transformers = pytest.importorskip("transformers")


@pytest.fixture
def ast(tmp_path):
    torch.manual_seed(0)
    config = transformers.ASTConfig(hidden_size=24, num_hidden_layers=1, intermediate_size=32, max_length=128)
    transformers.ASTForAudioClassification(config).save_pretrained(tmp_path / "ast")
    transformers.ASTFeatureExtractor(max_length=128).save_pretrained(tmp_path / "ast")
    return tmp_path / "ast"


def test_the_view_is_the_models_own_extractor(ast):
    sound = tone(440, 5, 16000)
    expected = transformers.AutoFeatureExtractor.from_pretrained(ast)(sound.samples, sampling_rate=16000)
    np.testing.assert_array_equal(get_recipe("tuned", arch=ast).views.test[0](sound), expected["input_values"])
    with pytest.warns(EscWarning, match="no use for: view"):
        assert get_recipe("tuned", arch=ast, view="LM").views == get_recipe("tuned", arch=ast).views


@pytest.mark.parametrize(("name", "settings"), [("strategy2", {"epochs": 1, "lr": 1e-3}), ("quick", {})])
def test_a_saved_model_predicts_as_validation_did_without_its_source(clips, ast, tmp_path, name, settings):
    result = cross_validate(clips, name, arch=ast, folds=1, **settings)
    model = train(clips[clips.fold != 1], name, arch=ast, **settings)
    original = transformers.ASTModel.from_pretrained(ast).embeddings.patch_embeddings.projection.weight
    [kept] = [value.cpu() for key, value in model.classifier.state_dict().items() if "projection.weight" in key]
    assert torch.allclose(kept, original, atol=1e-3) and kept.equal(original) == (name == "quick")
    model.save(tmp_path / "model")
    shutil.rmtree(ast)
    found = load_model(tmp_path / "model").predict(result.predictions.path, probabilities=True)
    np.testing.assert_allclose(found[list(model.classes)], result.probabilities, atol=1e-4)


def test_audioset_adds_a_transformer_and_works_from_saved_weights(clips, ast, tiny, tmp_path, cli):
    assert RECIPES["audioset"].model.encoders[:-1] == RECIPES["default"].model.encoders
    cli("weights", "--recipe", "audioset", "--arch", f"{ast},openai/whisper-tiny", "--out", tmp_path / "weights")
    shutil.rmtree(ast)
    few = clips.groupby("label").head(3)
    model = train(few, "audioset", arch=[ast, "openai/whisper-tiny"], weights=tmp_path / "weights")
    assert load_model(model.save(tmp_path / "model")).predict(few).predicted.tolist() == few.label.tolist()


def test_our_whisper_layers_equal_those_of_transformers():
    theirs = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval()
    x = torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0)) / 2
    with torch.no_grad():
        states = theirs(x, output_hidden_states=True).hidden_states[1:3]
        found = Whisper("openai/whisper-tiny").build((), 2).body(x[:, None])
    torch.testing.assert_close(found, torch.cat([time_statistics(each) for each in states], 1), atol=2e-3, rtol=1e-3)


def test_a_learner_takes_an_audio_model(clips):
    dls = SoundDataLoaders.from_clips(clips, bs=8)
    with pytest.warns(EscWarning, match="needs its own view"):
        learn = sound_learner(dls, "openai/whisper-tiny", wd=0.25)
    learn.fit(8, 3e-3)  # The head's batch norm needs some twenty steps to learn its statistics
    assert learn.opt.param_groups[-1]["wd"] == 0.25 and dls.one_batch()[0].shape[1] == 3
    assert (SoundModel.from_learner(learn).predict(clips).predicted == clips.label).mean() > 0.8


def test_the_tuned_recipe_joins_a_frozen_and_a_tuned_copy(clips, ast, tmp_path):
    model = load_model(train(clips, "tuned", arch=ast, epochs=1).save(tmp_path / "model"))
    probe, tuned = (net.body.model.embeddings.patch_embeddings.projection.weight for net in model.classifier.body)
    assert torch.allclose(probe, tuned, atol=1e-3) and not probe.equal(tuned)
    assert (model.predict(clips.path).predicted == clips.label).mean() > 0.6


def test_whisper_by_name(clips, tmp_path, cli):
    clips.groupby("label").head(2).dropna(axis=1).to_csv(tmp_path / "few.csv", index=False)
    cli("train", tmp_path / "few.csv", "--recipe", "quick", "--arch", "openai/whisper-tiny", "--out", tmp_path / "m")
    assert list(load_model(tmp_path / "m").predict(clips.path[::10]).predicted) == ["beep", "engine", "wind"]


def test_a_folder_that_is_no_model(tmp_path):
    with pytest.raises(EscError, match="Could not get the Hugging Face audio model"):
        get_recipe(arch=tmp_path)


@pytest.mark.parametrize("prefix", ["timm/", "hf_hub:timm/", "hf-hub:timm/"])
def test_timms_names_on_the_hub_are_image_networks(prefix):
    assert get_recipe("quick", arch=f"{prefix}densenet161.tv_in1k") == get_recipe("quick", arch="densenet161.tv_in1k")


@pytest.mark.parametrize("fusion", [False, True])
def test_clap(clips, tmp_path, fusion):
    torch.manual_seed(0)
    audio = {"depths": [1] * 4, "num_attention_heads": [1] * 4, "patch_embeds_hidden_size": 8, "hidden_size": 64}
    text = {"vocab_size": 9, "hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 8}
    source = transformers.ClapModel(
        transformers.ClapConfig(text_config=text, audio_config=audio | {"enable_fusion": fusion})
    )
    source.save_pretrained(tmp_path)
    transformers.ClapFeatureExtractor(truncation="fusion" if fusion else "rand_trunc").save_pretrained(tmp_path)
    few = clips.groupby("label").head(2)
    model = load_model(train(few, "quick", arch=tmp_path).save(tmp_path / "model"))
    assert model.predict(few).predicted.tolist() == few.label.tolist()


def test_a_model_that_needs_outside_code_says_so(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    with pytest.raises(EscError, match="needs code from outside") as error:
        get_recipe(arch=tmp_path)
    assert "Internet" not in str(error.value)
