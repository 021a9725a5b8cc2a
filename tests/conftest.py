import os
from pathlib import Path

import pytest
import timm
import torch
from click.testing import CliRunner
from fastai.torch_core import set_seed
from hypothesis import HealthCheck, settings
from safetensors.torch import save_file

from esc_fastai.all import LogMel, load_clips, picture, synthetic_folder, train
from esc_fastai.cli import main

os.environ["MPLBACKEND"] = "agg"
settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    os.environ["ESC_FASTAI_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["ESC_FASTAI_DATA"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def seeded():
    """A plain fastai learner draws on the process's random numbers, which would otherwise depend on earlier tests."""
    set_seed(0)


@pytest.fixture(scope="session")
def real():
    """A folder of real recordings, laid out as CONTRIBUTING.md describes."""
    folder = Path(os.environ.get("ESC_FASTAI_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real recordings")
    return folder


@pytest.fixture(scope="session")
def sounds(tmp_path_factory):
    """Thirty synthetic clips in three class folders. Tests must not change it."""
    return synthetic_folder(tmp_path_factory.mktemp("sounds"), per_class=10, kinds=["beep", "engine", "wind"])


@pytest.fixture
def clips(sounds):
    return load_clips(sounds)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Settings for a very small backbone that needs no download."""
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), path)
    return {"arch": "test_resnet", "weights": str(path)}


@pytest.fixture(scope="session")
def quick(tiny):
    return tiny | {"view": picture(LogMel(), size=(32, 48)), "epochs": 1, "lr": 3e-3}


@pytest.fixture(scope="session")
def forest(sounds, tmp_path_factory):
    """The folder of a saved classical model."""
    return train(sounds, "mean-forest").save(tmp_path_factory.mktemp("forest"))


@pytest.fixture(scope="session")
def event_clips(tmp_path_factory):
    """Two classes of event, and a folder of background."""
    folder = synthetic_folder(tmp_path_factory.mktemp("events"), per_class=8, kinds=["engine", "siren", "wind"])
    (folder / "wind").rename(folder / "background")
    return folder


@pytest.fixture(scope="session")
def detector(event_clips, tiny, tmp_path_factory):
    """The folder of a saved detector."""
    return train(event_clips, "quick", task="events", **tiny).save(tmp_path_factory.mktemp("detector"))


@pytest.fixture
def cli():
    def run(*args, code=0, stdin=None):
        outcome = CliRunner().invoke(main, [str(arg) for arg in args], stdin, catch_exceptions=False)
        assert outcome.exit_code == code, outcome.output
        return outcome

    return run
