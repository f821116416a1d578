import pytest
import torch
from transformers import MiniMaxM3SparseForConditionalGeneration

from tests.m3 import eagle, tiny


@pytest.fixture(scope="session")
def m3_folder(tmp_path_factory):
    return tiny.write_m3(tmp_path_factory.mktemp("m3"))


@pytest.fixture(scope="session")
def oracle(m3_folder, device):
    model = MiniMaxM3SparseForConditionalGeneration.from_pretrained(m3_folder, use_kernels=False)
    return model.to(device).requires_grad_(False)


@pytest.fixture(scope="session")
def inputs():
    return tiny.prompt(90, media=True)


@pytest.fixture(scope="session")
def greedy(oracle, inputs, device):
    """transformers' 40 tokens after `inputs`, and their logits."""
    out = oracle.generate(
        **{name: value.to(device) for name, value in inputs.items()},
        max_new_tokens=40,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return out.sequences[0, -40:].tolist(), torch.cat(out.logits)


@pytest.fixture(scope="session")
def full_pass(oracle, inputs, device):
    """A function from new tokens to the whole sequence and transformers' uncached outputs for it."""

    def run(new_tokens):
        tokens = torch.cat([inputs["input_ids"], torch.tensor([new_tokens])], 1)
        x = oracle.get_input_embeddings()(tokens.to(device))
        for kind, pixels, marker in [
            ("image", "pixel_values", tiny.IMAGE),
            ("video", "pixel_values_videos", tiny.VIDEO),
        ]:
            seen = oracle.get_image_features(inputs[pixels].to(device), inputs[f"{kind}_grid_thw"].to(device))
            x[0, torch.where(inputs["input_ids"][0] == marker)[0]] = seen.pooler_output[0]
        return tokens, oracle(inputs_embeds=x, output_hidden_states=True)

    return run


@pytest.fixture(scope="session")
def trained_draft(tmp_path_factory, greedy, full_pass):
    tokens, outputs = full_pass(greedy[0])
    return tiny.write_draft(tmp_path_factory.mktemp("draft"), eagle.train(outputs.hidden_states, tokens, 90, steps=30))
