"""h3 expand and h3 check-prompt."""

import io
import json
from pathlib import Path

import pytest

from h3.cli import main
from tests.expansion.samples import LINE, RED, SCRIPT, WORDS
from tests.expansion.server import completion, serve
from tests.prompt.examples import I2VA, T2VA


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("H3_MODEL", "H3_LLM_KEY"):
        monkeypatch.delenv(name, raising=False)

    def call(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as ended:
            main(list(arguments))
        return ended.value.code, *capsys.readouterr()

    return call


def test_what_expand_prints_passes_the_check(run):
    RED.save("a.png")
    status, out, err = run("expand", WORDS, "--last-frame", "a.png", "--seconds", "10")
    assert status == 0 and "warning: No language model is set" in err
    assert "the 10.13-second mark" in out and LINE in out
    assert run("check-prompt", "-", "--last-frame", "a.png", "--seconds", "10", stdin=out)[0] == 0
    assert run("check-prompt", "-", "--seconds", "5", stdin=out)[0] == 1
    assert run("check-prompt", "-", "--first-frame", "a.png", stdin=out)[0] == 1


def test_expand_through_an_endpoint_and_where_a_config_files_key_goes(run, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up")
    with serve() as first, serve() as second:
        first.script = second.script = [completion(SCRIPT)]
        Path("a.toml").write_text(f'[expansion]\nmodel = "m"\nurl = "{first.url}"\nkey_variable = "MY_KEY"\n')
        report = json.loads(run("expand", WORDS, "--config", "a.toml", "--json", "--seed", "7")[1])
        assert (report["source"], report["seed"], report["warnings"]) == ("model", 7, [])
        flags = ("--config", "a.toml", "--llm", "n", "--llm-url", second.url, "-o", "new/p.txt")
        assert run("expand", WORDS, *flags)[:2] == (0, "")
        assert Path("new/p.txt").read_text() == report["prompt"] + "\n"
        assert first.headers[0]["authorization"] == "Bearer made-up"
        assert second.bodies[0]["model"] == "n" and "authorization" not in second.headers[0]

        second.script = [(404, {"detail": "no such model"})]
        status, _, err = run("expand", "another", *flags)
        assert status == 1 and err.count("\n") == 1 and "no such model" in err
        assert LINE in Path("new/p.txt").read_text()


def test_warnings_alone_exit_0_and_errors_1(run):
    status, out, _ = run("check-prompt", "-", stdin="\n" + T2VA.replace("quick", "joyful"))
    assert status == 0
    assert out.startswith("-:6:45: warning: ") and out.endswith("[music-mood]\n-: 0 errors, 1 warning\n")
    status, out, _ = run("check-prompt", "-", "--json", stdin="A cat naps.")
    assert status == 1 and "`h3 expand` writes them" in json.loads(out)[0]["message"]


@pytest.mark.parametrize("newline", ["\r\n", "\r", "  \n"])
def test_files_as_editors_save_them(run, newline):
    Path("p.txt").write_bytes(f"{I2VA}\n\n".replace("\n", newline).encode("utf-8-sig"))
    assert run("check-prompt", "p.txt") == (0, "p.txt: 0 errors, 0 warnings\n", "")


def test_a_prompt_is_printed_in_utf8_in_any_locale(run, monkeypatch):
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert run("expand", 'She says "你好"')[0] == 0
    assert "<d>[Chinese] 你好</d>" in out.buffer.getvalue().decode()


def test_bad_input_is_one_line_and_exits_2(run):
    Path("wide.txt").write_text(T2VA, encoding="utf-16")
    for arguments, said in (
        (("check-prompt", "absent.txt"), "absent.txt: No such file"),
        (("check-prompt", "wide.txt"), "Save it as UTF-8"),
        (("check-prompt", "-"), "is empty"),
        (("expand", "a", "--llm-url", "http://127.0.0.1:1"), "needs `model`"),
        (("expand", "a", "-o", "."), "it is a folder"),
        (("expand", "a", "--ref", "absent.png"), "absent.png: there is no such file"),
    ):
        status, out, err = run(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1) and said in err
