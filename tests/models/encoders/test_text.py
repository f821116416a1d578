"""Our Qwen3-VL, tokenizer and patches against transformers'."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import Qwen3VLModel, Qwen3VLProcessor
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize as picture_size
from transformers.models.qwen3_vl.video_processing_qwen3_vl import smart_resize as video_size

import h3
from h3.events import Monitor
from h3.inputs import Item
from h3.models.encoders.patches import PatchRule
from h3.models.encoders.qwen_config import LAYERS, LanguageConfig
from h3.models.encoders.tokens import Tokeniser

PIECES = ["<d>", "</d>", "<|cutoff|>", "<think>", "<|im_end|>", " it's", "\r\n", "  ", "2024", "e\u0301", "你好", "🎬"]


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def tokenisers(reference_data):
    folder = reference_data / "h3-checkpoint" / "processor"
    return Tokeniser(folder), Qwen3VLProcessor.from_pretrained(folder).tokenizer


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=12).map("".join))
def test_the_released_tokenizer_gives_the_ids_of_transformers(tokenisers, text):
    ours, theirs = tokenisers
    for words in (text, "".join(PIECES)):
        assert ours.encode(words) == theirs(words, add_special_tokens=False)["input_ids"]


@given(st.integers(2, 31), st.integers(32, 5000), st.integers(32, 5000), st.integers(12, 24))
def test_sizes_are_those_of_transformers(frames, height, width, bits):
    rule = PatchRule(2**bits, 3 * 2**bits, 16, 2, 2, (), (), video=True)
    limits = {"factor": 32, "min_pixels": rule.least, "max_pixels": rule.most}
    assert rule.size(frames, height, width) == video_size(frames, height, width, **limits)
    assert replace(rule, video=False).size(1, height, width) == picture_size(height, width, **limits)


def both_readings(checkpoint, device, dtype, height, width):
    """Our rows and transformers', in float32, for a picture, a video and a prompt."""
    models = h3.Pipeline.from_pretrained(checkpoint, device=device, dtype=dtype).models
    models.open("text_encoder", monitor=Monitor())
    picture, video = noise(1, height, width), noise(25, width, height)
    items = [Item("picture", "p", picture, None, "<Picture 1>"), Item("video", "v", video, None, "<Video 1>")]
    tokens = models.tokeniser("a red ball", items)
    ours = models.text_encoder.encode(tokens, models.tensors["text_encoder"], lambda _: None)

    processor = Qwen3VLProcessor.from_pretrained(checkpoint / "processor")
    options = {"do_sample_frames": False, "cap_pixels_per_frame": False}
    with torch.no_grad():
        theirs = Qwen3VLModel.from_pretrained(checkpoint / "text_encoder", dtype=models.dtype)(
            input_ids=tokens.ids[None],
            mm_token_type_ids=torch.tensor(processor.create_mm_token_type_ids([tokens.ids.tolist()])),
            **processor.image_processor(images=[picture[0]], return_tensors="pt"),
            **processor.video_processor(videos=[video[::12]], return_tensors="pt", **options),
            output_hidden_states=True,
        ).hidden_states[LAYERS][0]
    return ours.float(), theirs.float()


@pytest.mark.parametrize("size", [(64, 96), (70, 150)])
def test_a_picture_and_a_video_are_read_as_transformers_reads_them(checkpoint, device, size):
    ours, theirs = both_readings(checkpoint, device, "float32", *size)
    assert (ours - theirs).norm() < 2e-5 * theirs.norm()


@pytest.mark.gpu
def test_bfloat16_is_as_accurate_as_transformers(checkpoint, device):
    _, truth = both_readings(checkpoint, device, "float32", 128, 192)
    ours, theirs = both_readings(checkpoint, device, "bfloat16", 128, 192)
    assert (ours - truth).norm() < 1.25 * (theirs - truth).norm()


def test_layers_that_stay_are_not_read_again_and_give_the_same_rows(checkpoint, device, monkeypatch):
    models = h3.Pipeline.from_pretrained(checkpoint, device=device).models
    models.open("text_encoder", monitor=Monitor())
    encoder, tensors, names = models.text_encoder, models.tensors["text_encoder"], []
    read = tensors.read
    monkeypatch.setattr(tensors, "read", lambda name: names.append(name) or read(name))
    results = []
    for room, layers_read in ((0, 50), (30, 50), (30, 20), (10, 40), (50, 40), (50, 0)):
        names.clear()
        encoder.keep(room)
        results.append(encoder.encode(models.tokeniser("a red ball", ()), tensors, lambda _: None))
        assert sum("up_proj" in name for name in names) == layers_read
    assert all(torch.equal(rows, results[0]) for rows in results)


@pytest.mark.parametrize("change", [{"hidden_act": "gelu"}, {"rope_parameters": {"rope_type": "yarn"}}])
def test_a_config_that_asks_for_other_maths_is_refused(checkpoint, change):
    config = json.loads((checkpoint / "text_encoder" / "config.json").read_bytes())
    with pytest.raises(h3.CheckpointError, match="H3's has"):
        LanguageConfig.of({"text_config": config["text_config"] | change})
