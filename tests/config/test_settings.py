import pytest

import h3
from h3.config.presets import load_settings, preset_names
from h3.config.settings import Settings
from h3.record import settings_json


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        return path

    return write


def test_the_default_is_exact_and_fast_is_subblock_with_the_text_and_sound_keys_kept():
    assert (load_settings().steps, load_settings().approximations) == (50, [])
    fast = load_settings("fast")
    assert (fast.fp8, fast.attention.bits, fast.cache) == ("auto", 8, None)
    assert (fast.attention.sparse.sparsity, fast.attention.sparse.dense_steps(50)) == (0.75, 10)
    assert fast.attention.sparse.keep_non_video
    assert load_settings("fastest", cache=False) == fast


def test_a_presets_name_may_be_in_capitals(config):
    assert load_settings("FAST") == load_settings(config=config('preset = " Fast"')) == load_settings("fast")


@pytest.mark.parametrize("typed", ["1", '"1"', "1.0"])
def test_the_format_may_be_typed_as_text(config, typed):
    assert load_settings(config=config(f"format = {typed}\nsteps = 9")) == load_settings(steps=9)


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_survives_being_stored(name):
    assert settings_json(Settings(**settings_json(load_settings(name)))) == settings_json(load_settings(name))


def test_a_file_is_laid_over_its_preset_and_overrides_over_both(config):
    path = config('preset = "fast"\nsteps = 9\n[attention.sparse]\nsparsity = 0.5')
    settings = load_settings(config=path, steps=7)
    assert (settings.steps, settings.fp8, settings.attention.sparse.sparsity) == (7, "auto", 0.5)
    assert settings.attention.sparse.query_block == 128
    assert not load_settings("exact", path).fp8


def test_a_file_from_notepad_reads_the_same(config):
    assert load_settings(config=config("steps = 9\r\nfp8 = true\r\n", "utf-8-sig")) == load_settings(steps=9, fp8=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step = 9", "Did you mean 'steps'"),
        ("[attention.sparse]\nsparsity = 75", "sparsity"),
        ("dtype = 'float16'", "65,504"),
        ("format = 2", "format 2"),
        ("steps: 9", "not TOML"),
        ("preset = 'quickest'", "Unknown preset"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(config, text, cause):
    with pytest.raises(h3.InputError, match=cause):
        load_settings(config=config(text))
