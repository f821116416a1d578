"""Our expectations of the released checkpoint, against its own configs, indexes and tokenizer."""

import json
import math
import shutil

import pytest
import torch

import h3
from h3.bench.full_size import FullSize
from h3.checkpoint.model_configs import DitConfig
from h3.config.settings import Settings
from h3.core.geometry import Geometry
from h3.models.encoders.tokens import Tokeniser
from h3.stages.residency import Models


@pytest.fixture(scope="module")
def folder(reference_data):
    return reference_data / "h3-checkpoint"


@pytest.fixture(scope="module")
def models(folder):
    return h3.Pipeline.from_pretrained(folder, device="cpu").models


def index_of(folder):
    return json.loads(next(folder.glob("*.index.json")).read_bytes())


@pytest.mark.parametrize("part", ["transformer", "vae"])
def test_every_tensor_is_loaded(models, folder, part):
    assert models.wanted(part).shapes.keys() == index_of(folder / part)["weight_map"].keys()


def test_the_shapes_add_up_to_the_released_sizes(models, folder):
    counts = {part: sum(map(math.prod, models.wanted(part).shapes.values())) for part in ("transformer", "vae")}
    assert round(counts["transformer"] / 1e9, 1) == 33.1
    assert 4 * counts["vae"] == index_of(folder / "vae")["metadata"]["total_size"]


def test_the_text_encoder_skips_only_what_lies_past_layer_50(models, folder):
    stored, wanted = index_of(folder / "text_encoder")["weight_map"], models.wanted("text_encoder")
    wanted.check_names(stored, "the index")
    late = tuple(f"model.language_model.layers.{layer}." for layer in range(50, 64))
    skipped = {name for name in stored if name.startswith(late)} | {
        "lm_head.weight",
        "model.language_model.norm.weight",
    }
    assert stored.keys() - wanted.shapes.keys() == skipped


def test_the_built_in_sizes_are_the_released_ones(models):
    configs = models.configs
    assert configs.geometry == Geometry()
    assert configs.dit("transformer") == configs.dit("transformer_ref") == DitConfig()
    assert (configs.shift("scheduler"), configs.shift("audio_scheduler")) == (12, 3)
    benchmarked = Models(FullSize(), torch.device("cpu"), Settings())
    for part in ("transformer", "text_encoder", "vae", "audio_vae"):
        assert benchmarked.wanted(part).shapes == models.wanted(part).shapes


def test_dialogue_markers_are_single_tokens(models):
    tokens = models.tokeniser.encode("<d>[English] Hi.</d>")
    assert (tokens[0], tokens[-1]) == (151669, 151670)


def test_a_tokenizer_that_splits_them_is_refused(folder, tmp_path):
    path = (
        shutil.copytree(folder / "processor", tmp_path / "p", copy_function=shutil.copyfile) / "tokenizer_config.json"
    )
    path.write_text(path.read_text().replace('"<d>"', '"<other>"'))
    with pytest.raises(h3.CheckpointError, match="splits <d>"):
        Tokeniser(path.parent)
