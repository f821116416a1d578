"""A wrong draft only lowers acceptance, so its maths is held to a reference of its own."""

import math

import pytest
import torch
from safetensors.torch import load_file
from transformers import LlamaConfig

from h3.m3 import Decoder
from h3.m3.draft import Draft, tapped_layers, tensor_shapes
from tests.m3 import tiny
from tests.m3.eagle import TAPS, Eagle


def test_outputs_equal_the_reference(device):
    tensors = tiny.draft_tensors()
    config = LlamaConfig.from_dict(tiny.draft_config())
    draft = Draft(config, {name: tensor.to(device) for name, tensor in tensors.items()}, context=144, tokens=3)
    generator = torch.Generator().manual_seed(0)
    hidden_states = torch.randn(tiny.LAYERS, 1, 40, tiny.HIDDEN, generator=generator)
    following = tiny.prompt(40)["input_ids"]
    outputs = [
        draft.prefill([hidden_states[layer, 0, rows] for layer in TAPS], following[0, rows], rows.start)
        for rows in (slice(0, 36), slice(36, 40))
    ]
    reference = Eagle(tensors)
    expected = reference.outputs(reference.states(hidden_states), following)[0]
    torch.testing.assert_close(torch.cat(outputs).cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("trained", [False, True])
def test_every_round_proposes_what_the_uncached_reference_does(
    m3_folder, trained_draft, tmp_path, inputs, full_pass, monkeypatch, trained
):
    folder = trained_draft if trained else tiny.write_draft(tmp_path)
    decoder = Decoder.from_pretrained(m3_folder, draft=folder, context=144)
    verified, step = [], decoder.target.step

    def record(tokens, start):
        verified.append((start, tokens[1:].tolist()))
        return step(tokens, start)

    monkeypatch.setattr(decoder.target, "step", record)
    monkeypatch.setattr("h3.m3.decoder.PREFILL_ROWS", 37)
    tokens, outputs = full_pass(decoder.generate(inputs, max_new_tokens=24, temperature=0.3).tokens)
    reference = Eagle(load_file(f"{folder}/model.safetensors"))
    states = reference.states(outputs.hidden_states)
    assert len(verified) > 6
    for start, guesses in verified:
        assert guesses == reference.chain(states[:, :start], tokens[:, 1 : start + 1], 3)


def test_the_released_drafts_shape():
    sizes = {"hidden_size": 6144, "intermediate_size": 18432, "vocab_size": 200064}
    shapes = tensor_shapes(LlamaConfig(**sizes, num_attention_heads=64, num_key_value_heads=4, head_dim=128))
    assert len(shapes) == 17
    assert round(sum(map(math.prod, shapes.values())) / 1e9, 3) == 3.075
    assert tapped_layers(60) == [2, 30, 57]
