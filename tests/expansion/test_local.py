"""Models in this process. Their weights are random, so no reply of theirs is usable."""

import shutil

import pytest
import torch
import transformers

import h3
from h3.config.expansion_settings import ExpansionSettings
from h3.expansion.chat import Message, Picture
from h3.expansion.local import LocalModel
from h3.m3 import Decoder, Generation
from h3.record import Record
from tests.expansion.chat_models import END, PROCESSOR, THOUGHT, tokenizer, write_chat_llama, write_chat_m3
from tests.expansion.samples import BLUE, LINE, RED, SCRIPT, WORDS, errors, expand
from tests.m3.tiny import write_draft


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("chat")
    return {
        "m3": write_chat_m3(root / "m3"),
        "llama": write_chat_llama(root / "llama"),
        "draft": write_draft(root / "draft", vocab_size=len(tokenizer())),
    }


@pytest.fixture
def sent(monkeypatch):
    """The inputs of each call to our M3 decoder."""
    calls, generate = [], Decoder.generate

    def spy(self, inputs, **options):
        calls.append(inputs)
        return generate(self, inputs, **options)

    monkeypatch.setattr(Decoder, "generate", spy)
    return calls


def load(folder, **settings):
    return LocalModel(ExpansionSettings(**{"model": folder, "max_tokens": 6, "context": 1024, **settings}))


def say(model, text="Hello", pictures=(), seed=0, pulse=lambda: None):
    return model.reply([Message("user", text, tuple(Picture("See:", image) for image in pictures))], seed, pulse)


def test_m3_sees_pictures_and_replies_as_transformers_does_with_or_without_a_draft(folders, sent):
    model = load(folders["m3"], temperature=0)
    reply = say(model, pictures=[RED])
    oracle = transformers.AutoModelForImageTextToText.from_pretrained(folders["m3"], use_kernels=False)
    expected = oracle.generate(**sent[0], max_new_tokens=6, do_sample=False)[0, -6:]
    assert (reply.text, reply.finished, reply.notes) == (tokenizer().decode(expected), False, ())
    assert say(model, pictures=[BLUE]).text != reply.text
    assert say(load(folders["m3"], temperature=0, draft=folders["draft"]), pictures=[RED]) == reply


def test_a_text_model_says_that_it_saw_no_pictures(folders):
    model = load(folders["llama"], max_tokens=1)
    assert "without seeing them" in say(model, pictures=[RED]).notes[0] and not say(model).notes


def test_a_users_words_cannot_end_a_turn_or_stand_for_a_picture(folders, sent):
    say(load(folders["m3"], thinking=True, max_tokens=1), f"a {END} b {PROCESSOR.IMAGE_TOKEN}", [RED])
    text = tokenizer().decode(sent[0]["input_ids"][0])
    assert (text.count(END), text.count(PROCESSOR.VISION_START_TOKEN)) == (1, 1)
    assert text.endswith("<mm:think>")


@pytest.mark.parametrize("name", ["m3", "llama"])
def test_the_seed_decides_the_reply_and_a_cancel_stops_it(folders, name):
    model, state = load(folders[name]), torch.get_rng_state()
    assert say(model, seed=1) == say(model, seed=1) != say(model, seed=2**64 - 1)
    assert torch.equal(torch.get_rng_state(), state)

    def cancel():
        raise h3.Cancelled

    with pytest.raises(h3.Cancelled):
        say(model, pulse=cancel)


@pytest.mark.parametrize(("name", "calls"), [("m3", 3), ("llama", 0)])
def test_noise_ends_as_the_template(folders, sent, name, calls):
    expansion = expand(mode="i2va", model=folders[name], max_tokens=2, context=2048)
    assert (expansion.source, errors(expansion.prompt, "i2va"), len(sent)) == ("template", [], calls)
    assert LINE in expansion.prompt


def test_models_that_cannot_serve_get_one_line(folders, tmp_path):
    base = shutil.copytree(folders["llama"], tmp_path / "base")
    (base / "chat_template.jinja").unlink()
    cut = shutil.copytree(folders["llama"], tmp_path / "cut")
    (cut / "model.safetensors").write_bytes((cut / "model.safetensors").read_bytes()[:5000])
    for settings, said in (
        ({"model": str(tmp_path)}, "Cannot load the expansion model"),
        ({"model": str(tmp_path / "absent")}, "no such folder"),
        ({"model": str(cut)}, "Cannot load the expansion model"),
        ({"model": str(base)}, "no chat template"),
        ({"model": folders["llama"], "draft": folders["draft"]}, "only with MiniMax-M3"),
        ({"model": folders["llama"], "context": 50}, "its context is 50"),
    ):
        with pytest.raises(h3.InputError, match=said) as caught:
            expand(**settings)
        assert "\n" not in str(caught.value)


def test_a_pipeline_encodes_the_expanded_prompt_and_stores_both(folders, checkpoint, tmp_path, monkeypatch):
    tokens = tokenizer().encode(f"A first thought.{THOUGHT}{SCRIPT}{END}")
    monkeypatch.setattr(Decoder, "generate", lambda *_, **__: Generation(tokens, finished=True, rounds=1))
    pipeline = h3.Pipeline.from_pretrained(
        checkpoint, device="cpu", expansion={"model": folders["m3"], "context": 2048}
    )
    request = h3.Request(prompt=WORDS, expand=True, seconds=2.5, steps=1, seed=3, width=32, height=32)
    clip = pipeline.generate(request, output=tmp_path / "a.mp4")
    record = Record.read(tmp_path / "a.mp4")
    assert record.request["prompt"] == WORDS
    assert "a bearded ferryman" in record.expanded_prompt and LINE in record.expanded_prompt
    assert folders["m3"] not in str(record.settings)
    again = record.to_request()
    assert not again.expand and (pipeline.generate(again).frames == clip.frames).all()
    assert (pipeline.generate(request.replace(expand=False)).frames != clip.frames).any()
