import pytest
import torch

from h3.errors import Cancelled, InputError, NonFiniteError
from h3.kernels.msa.kv_cache import Sparsity
from h3.m3 import Decoder, target
from h3.m3.loading import load
from h3.m3.token_choice import Sampler
from tests.m3 import tiny


@pytest.fixture(scope="module")
def decoders(m3_folder, trained_draft):
    return {
        "plain": Decoder.from_pretrained(m3_folder, context=144),
        "draft": Decoder.from_pretrained(m3_folder, draft=trained_draft, context=144),
    }


@pytest.fixture(params=["plain", "draft"])
def decoder(request, decoders):
    return decoders[request.param]


@pytest.mark.parametrize("chunk", [4096, 37, 89], ids=["whole", "chunks", "a last chunk of one row"])
def test_greedy_tokens_and_logits_equal_transformers(decoder, inputs, greedy, monkeypatch, chunk):
    seen, draw = {}, Sampler.__call__

    def record(self, logits, first):
        seen.update(enumerate(logits, first))  # a later round replaces the rejected rows
        return draw(self, logits, first)

    monkeypatch.setattr(Sampler, "__call__", record)
    monkeypatch.setattr("h3.m3.decoder.PREFILL_ROWS", chunk)
    generation = decoder.generate(inputs, max_new_tokens=40, temperature=0)
    assert (generation.tokens, generation.finished) == (greedy[0], False)
    assert (torch.stack([seen[place] for place in range(40)]) - greedy[1]).abs().max() < 1e-4


def test_the_test_prompt_is_long_enough_for_dropped_blocks_to_matter(m3_folder, inputs, greedy):
    model, _ = load(m3_folder, None, draft_tokens=3, context=144)
    model.config.text_config.index_topk_blocks = 16
    assert Decoder(model, context=144).generate(inputs, max_new_tokens=40, temperature=0).tokens != greedy[0]


def test_a_trained_draft_yields_more_than_two_tokens_a_round(decoders, inputs):
    counts = []
    generation = decoders["draft"].generate(inputs, max_new_tokens=40, temperature=0, on_tokens=counts.append)
    assert (sum(counts), len(counts)) == (40, generation.rounds)
    assert 40 / generation.rounds > 2


@pytest.mark.parametrize("seed", [0, 1])
def test_sampling_draws_each_token_from_the_targets_own_distribution(decoder, inputs, full_pass, seed):
    options = {"temperature": 0.3, "top_p": 0.9, "top_k": 8, "seed": seed}
    generation = decoder.generate(inputs, max_new_tokens=24, **options)
    logits = full_pass(generation.tokens)[1].logits[0, 89:-1]
    assert generation.tokens == Sampler(**options, length=24)(logits, 0).tolist()
    assert generation.tokens != logits.argmax(1).tolist()
    if decoder.draft:
        assert 24 / 4 + 1 < generation.rounds < 24  # some guesses were kept and some were not


@pytest.mark.parametrize("length", [1, 138, 142, 143])
def test_generation_is_right_from_the_first_position_to_the_last(decoder, oracle, device, length):
    inputs = tiny.prompt(length)
    tokens = decoder.generate(inputs, max_new_tokens=8, temperature=0).tokens
    assert len(tokens) == min(8, 144 - length)
    sequence = torch.cat([inputs["input_ids"], torch.tensor([tokens])], 1).to(device)
    assert tokens == oracle(sequence).logits[0, length - 1 : -1].argmax(1).tolist()


def test_the_end_token_cuts_a_round_short(decoder, inputs, greedy, monkeypatch):
    end = greedy[0][2]
    monkeypatch.setattr(decoder, "end_tokens", {end})
    generation = decoder.generate(inputs, max_new_tokens=40, temperature=0)
    assert (generation.tokens, generation.finished) == (greedy[0][: greedy[0].index(end) + 1], True)


def test_a_cancelled_decoder_can_be_used_again(decoder, inputs, greedy):
    def cancel(count):
        raise Cancelled

    with pytest.raises(Cancelled):
        decoder.generate(tiny.prompt(130), max_new_tokens=9, temperature=1, on_tokens=cancel)
    assert decoder.generate(inputs, max_new_tokens=9, temperature=0).tokens == greedy[0][:9]


@pytest.mark.parametrize("draft_tokens", range(1, 8))
def test_every_draft_length_gives_the_same_text(m3_folder, trained_draft, decoders, inputs, greedy, draft_tokens):
    decoder = Decoder.from_pretrained(m3_folder, draft=trained_draft, draft_tokens=draft_tokens, context=144)
    assert decoder.generate(inputs, max_new_tokens=12, temperature=0).tokens == greedy[0][:12]
    sampled = [each.generate(inputs, max_new_tokens=5, temperature=1).tokens for each in (decoder, decoders["plain"])]
    assert sampled[0] == sampled[1]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("draft_groups", [None, 2, 4], ids=["no draft", "GQA draft", "MHA draft"])
def test_half_precision_checkpoints_run(tmp_path, inputs, greedy, dtype, draft_groups):
    draft = draft_groups and tiny.write_draft(tmp_path / "draft", num_key_value_heads=draft_groups)
    decoder = Decoder.from_pretrained(tiny.write_m3(tmp_path / "m3", dtype=dtype), draft=draft, context=144)
    assert decoder.target.head.dtype == dtype
    assert decoder.generate(inputs, max_new_tokens=2, temperature=0).tokens == greedy[0][:2]
    assert len(decoder.generate(inputs, max_new_tokens=3, temperature=1, top_p=0.95).tokens) == 3


def test_layers_in_several_stages(m3_folder, trained_draft, inputs, greedy, monkeypatch):
    monkeypatch.setattr(target, "groupby", lambda layers, key: ((None, [layer]) for layer in layers))
    decoder = Decoder.from_pretrained(m3_folder, draft=trained_draft, context=144)
    generation = decoder.generate(inputs, max_new_tokens=20, temperature=0)
    assert (len(decoder.target.stages), generation.tokens) == (tiny.LAYERS, greedy[0][:20])
    assert 20 / generation.rounds > 2


@pytest.mark.gpu
def test_layers_on_different_devices(m3_folder, trained_draft, inputs, greedy):
    model, draft = load(m3_folder, trained_draft, draft_tokens=3, context=144)
    model.model.language_model.embed_tokens.cpu()
    model.model.language_model.layers[3].cpu()
    decoder = Decoder(model, draft, context=144)
    generation = decoder.generate(inputs, max_new_tokens=20, temperature=0)
    assert [stage.device.type for stage in decoder.target.stages] == ["cuda", "cpu", "cuda"]
    assert generation.tokens == greedy[0][:20]
    assert 20 / generation.rounds > 2


@pytest.mark.gpu
def test_loading_as_over_two_devices(m3_folder, trained_draft, inputs, greedy, monkeypatch):
    """Given two names for one card, transformers hooks the modules as it does across cards."""
    monkeypatch.setattr("h3.m3.loading.free_memory", lambda: {"cuda:0": 800_000, "cuda": 800_000})
    decoder = Decoder.from_pretrained(m3_folder, draft=trained_draft, context=144)
    assert set(decoder.target.model.hf_device_map.values()) == {"cuda:0", "cuda"}
    assert decoder.generate(inputs, max_new_tokens=20, temperature=0).tokens == greedy[0][:20]


@pytest.mark.gpu
def test_real_heads_decode_the_last_two_tokens_of_a_64k_context(tmp_path):
    heads = {"hidden_size": 64, "num_attention_heads": 64, "num_key_value_heads": 4, "head_dim": 128}
    sparse = {"sparse_attention_freq": [0] + [1] * (tiny.LAYERS - 1)}  # the other defaults are the released model's
    folder = tiny.write_m3(tmp_path / "m3", dtype=torch.bfloat16, sparse_attention_config=sparse, **heads)
    decoder = Decoder.from_pretrained(folder, draft=tiny.write_draft(tmp_path / "draft", **heads), context=65536)
    assert decoder.target.stages[0].layers[1].sparsity == Sparsity()
    tokens = decoder.generate(tiny.prompt(65534), max_new_tokens=9, temperature=0).tokens
    rows = torch.tensor([*tokens, 0, 0], device="cuda")
    replayed, _ = decoder.target.step(rows, 65534)
    eager, _ = decoder.target.prefill(decoder.target.embedding[rows], 65534)
    assert torch.equal(replayed, decoder.target.logits(eager))
    assert tokens == [rows[0], replayed[0].argmax()]


def test_nan_is_an_error_and_not_text(m3_folder, inputs):
    decoder = Decoder.from_pretrained(m3_folder, context=144)
    decoder.target.final_gain[0] = torch.nan
    with pytest.raises(NonFiniteError):
        decoder.generate(inputs, max_new_tokens=4, temperature=1)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (tiny.prompt(144), {}, "144 tokens leave no room"),
        ({"input_ids": torch.zeros(2, 5).long()}, {}, "one prompt"),
        ({"input_ids": torch.zeros(1, 0).long()}, {}, "one prompt"),
        ({"input_ids": torch.tensor([[64]])}, {}, "vocabulary"),
        ({"attention_mask": torch.arange(90)[None].sign()}, {}, "padded"),
        (tiny.prompt(90), {}, "0 image tokens, but needs 6"),
        ({}, {"max_new_tokens": 0}, "max_new_tokens"),
        ({}, {"temperature": float("nan")}, "temperature"),
        ({}, {"top_p": 0}, "top_p"),
        ({}, {"top_k": -1}, "top_k"),
    ],
)
def test_bad_requests_are_refused(decoders, inputs, changes, options, message):
    with pytest.raises(InputError, match=message):
        decoders["plain"].generate(inputs | changes, **{"max_new_tokens": 4, "temperature": 1, **options})
