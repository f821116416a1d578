"""Follows a page as its reader would: in an empty folder, block by block, with what the earlier blocks left."""

import ast
import json
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.distributed.run import get_args_parser

import h3
from h3.cli import main
from h3.config.presets import load_settings
from h3.prompt import is_structured
from tests.docs.belongings import provide
from tests.docs.commands import parse
from tests.docs.pages import ROOT
from tests.docs.shell import commands_in
from tests.docs.stand_ins import KEY, shorten_sound, shrink_jobs

# What is not run, by a pattern for the command or the Python block. Its h3 flags and its imports are still checked.
NOT_RUN = {
    r"docker ": "It needs Docker.",
    r"(pip|git|make|openssl|python3? -m venv) ": "It is not h3's, or it installs h3 or runs these tests.",
    r"python -m scripts\.train_demo ": "It trains for minutes on a GPU. tests/train_demo runs it in small.",
    r"h3 bench ": "A benchmark takes minutes, and most need a GPU.",
    r"h3 .*--model \S*/FL2VA": "MiniMax's own configs cannot describe the demo's VAEs. tests/checkpoint has them.",
    r"(?s).*from h3\.m3 import": "It needs the released MiniMax-M3 and its processor.",
}


@dataclass
class Reader:
    given: object  # the stand-ins, and what Python blocks take for granted
    variables: dict = field(default_factory=dict)
    names: dict = field(default_factory=lambda: {"__name__": "__main__"})

    def follow(self, block):
        actions = {"sh": self._shell, "python": self._python, "toml": self._toml, "text": self._text}
        actions |= {"json": self._jobs, "csv": self._jobs, "powershell": self._powershell}
        try:
            assert block.language in actions, f"Mark the block as one of {', '.join(actions)}."
            if block.file:
                Path(block.file).write_text(block.text, encoding="utf-8")
            with pytest.MonkeyPatch.context() as patch:
                shrink_jobs(patch, steps=2 if block.language == "python" else 1)  # callbacks see a second step
                if "h3 verify" not in block.text:  # it compares the decoded sound with diffusers'
                    shorten_sound(patch)
                actions[block.language](block)
        except BaseException as error:
            error.add_note(f"In the block at {block.where}")
            raise

    def _shell(self, block):
        commands, self.variables = commands_in(block.text, Path.cwd(), self.variables)
        for words, variables in commands:
            print("$", line := shlex.join(words))
            if any(re.match(pattern, line) for pattern in NOT_RUN):
                _check_unrun(words)
                continue
            outputs = [words[n + 1] for n, word in enumerate(words) if word in ("-o", "--output")]
            provide(line, self.given.clip_file, outputs)
            programs = {"h3": self._h3, "python": self._script, "torchrun": self._torchrun, "curl": self._curl}
            assert words[0] in programs, f"This test cannot run {words[0]}. Teach it to, or say why not in NOT_RUN."
            with pytest.MonkeyPatch.context() as patch:
                for name, value in variables.items():
                    patch.setenv(name, value)
                programs[words[0]](words[1:])

    def _powershell(self, block):
        """It needs Windows, so only its h3 flags are checked."""
        for line in re.findall(r"^h3 (.*)", block.text, re.MULTILINE):
            parse(shlex.split(line, comments=True))

    def _h3(self, words):
        if "--llm-url" in words:
            words[words.index("--llm-url") + 1] = self.given.chat_url
        with pytest.raises(SystemExit) as ended:
            main(words)
        lacks_a_gpu = words[0] == "doctor" and not torch.cuda.is_available()
        assert (ended.value.code or 0) == int(lacks_a_gpu), f"h3 {shlex.join(words)} ended with {ended.value.code}."

    def _script(self, words):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", words)
            try:
                runpy.run_path(words[0] if Path(words[0]).exists() else ROOT / words[0], run_name="__main__")
            except SystemExit as ended:
                assert not ended.code, f"{shlex.join(words)} ended with {ended.code}."

    def _torchrun(self, words):
        """torchrun's own flags are parsed, and the script runs as one rank."""
        asked = get_args_parser().parse_args(words)
        self._script([asked.training_script, *asked.training_script_args])

    def _curl(self, words):
        """Against this test's server, where ID is a finished job. Every job that it starts must finish too."""
        (url,) = [word for word in words if re.match(r"(https?://)?[\w.-]+(:\d+)?/", word)]
        assert url.startswith("localhost:7860/"), "Write curl examples for localhost:7860."
        url_here = url.replace("localhost:7860", self.given.address).replace("/ID", f"/{self.given.job_id}")
        words = [url_here if word == url else word for word in words]
        done = subprocess.run(
            ["curl", "-sS", "--fail-with-body", "--noproxy", "*", "-H", f"Authorization: Bearer {KEY}", *words],
            capture_output=True,
            text=True,
        )
        assert not done.returncode, done.stdout + done.stderr
        if done.stdout.startswith("{") and "status" in (job := json.loads(done.stdout)):
            self.given.wait_for(job["id"])

    def _python(self, block):
        tree = ast.parse(block.text, block.where)
        if any(re.match(pattern, block.text) for pattern in NOT_RUN):
            imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
            exec(compile(ast.Module(imports, []), block.where, "exec"), {})
            return
        text = block.text
        if "localhost:7860" in text:
            text = text.replace("http://localhost:7860", self.given.address).replace('"KEY"', repr(KEY))
        provide(text, self.given.clip_file, re.findall(r'(?:output=|save\(|write_to_file\()"(.+?)"', text))
        for name in _taken_for_granted(tree) - self.names.keys():
            if name in self.given.names:
                self.names[name] = self.given.names[name]()
        exec(compile(text, block.where, "exec"), self.names)

    def _toml(self, block):
        """A story's file, or settings."""
        (path := Path("block.toml")).write_text(block.text, encoding="utf-8")
        if "shots" in tomllib.loads(block.text):
            provide(block.text, self.given.clip_file)
            assert all(file.exists() for file in h3.Story.load(path).files)
        else:
            load_settings(config=path)

    def _jobs(self, block):
        """A job file. JSON without a prompt is something that h3 writes, and must only parse."""
        if block.language == "json" and '"prompt"' not in block.text:
            json.loads(block.text)
            return
        (path := Path(f"block.{block.language}")).write_text(block.text, encoding="utf-8")
        provide(block.text, self.given.clip_file)
        self._h3(["batch", str(path), "--out-dir", "checked", "--check", "--model", "demo"])

    def _text(self, block):
        if is_structured(block.text):
            Path("block.txt").write_text(block.text, encoding="utf-8")
            self._h3(["check-prompt", "block.txt"])


def _check_unrun(words):
    if words[0] == "h3":
        parse(words[1:])
    elif words[:2] == ["docker", "run"]:
        parse(words[words.index("h3") + 1 :] or ["serve"])  # the image is called h3, and its entry point is h3
    elif words[0] == "make":
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)
    elif words[:2] == ["python", "-m"]:
        import_module(words[2])


def _taken_for_granted(tree):
    """The names that a block reads before it sets them."""
    known, needed = set(), set()
    for statement in tree.body:
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        needed |= {node.id for node in names if isinstance(node.ctx, ast.Load)} - known
        known |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return needed
