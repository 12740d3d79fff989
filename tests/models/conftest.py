import pytest
from helpers import INSTRUCT_MODEL

from diagevo.method.records import Usage
from diagevo.recipe.models import LanguageModel
from diagevo.recipe.schema import Runtime


@pytest.fixture
def load():
    """Loads a real model as a sampler, and returns it with the record of what it samples."""
    from diagevo.models.hosting import load_sampler

    def load(name=INSTRUCT_MODEL, seed=0, **runtime):
        usage, runtime = Usage(), Runtime(device="cpu", **runtime)
        return load_sampler(LanguageModel(name=name), None, runtime, seed=seed, usage=usage, label="test"), usage

    return load
