"""The layout of --help: examples, then the common flags, then the others by subject."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

from h3.cli.help_examples import FIRST_STEPS, OPENINGS

# Each flag that has a subject, with the word for its value. One that is not here is listed under "Other flags".
SUBJECTS = {
    "Prompt and media": "--prompt=TEXT --prompt-file=FILE --first-frame=FILE --last-frame=FILE --ref=FILE "
    "--guide=FILE@SECONDS --sound=FILE --reference-short-edge=N",
    "Size and length": "--seconds=N --aspect=W:H --short-edge=N --width=N --height=N",
    "Sampling": "--seed=N --takes=N --steps=N --sampler=NAME --lora=FILE",
    "Editing": "--during=SPAN --context=SECONDS --mask=FILE --keep=WHAT --strength=S --upscaler=FILE --folder=FOLDER",
    "Speed": "--preset=NAME --config=FILE --attention=NAME --linear=NAME --decoder=FILE --decoder-bits=N",
    "Devices and memory": "--device=NAME --gpus=N --ulysses=N --max-gpu-memory=GIB --max-host-memory=GIB",
    "Prompt expansion": "--expand --llm=NAME --llm-url=URL",
    "Access and limits": "--host=ADDRESS --port=N --api-key=KEY --media-dir=FOLDER --fetch-host=HOST "
    "--max-upload-mb=N --max-queue=N --max-latents-gb=N --stall-seconds=N",
    "Model files": "--model=NAME --packaging=NAME --task=NAME --revision=NAME --weights=FILE --variant=NAME "
    "--qkv-order=ORDER --lora-dir=FOLDER --lora-qkv-order=NAME=ORDER",
    "Other flags": "--output=FILE --out-dir=FOLDER --outputs=FOLDER --from=CLIP",
}
_JOBS = {
    "Make and change clips": ("generate", "edit", "extend", "story", "upscale", "export", "decode"),
    "Many clips": ("batch", "serve"),
    "Set up": ("doctor", "download", "verify"),
    "Before a long run": ("inspect", "expand", "check-prompt", "compare"),
}


class CommandHelp(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        opening = OPENINGS[self.name or ""]
        arguments = [param for param in self.params if param.param_type_name == "argument"]
        names = [name if param.required else f"[{name}]" for param in arguments for name in [str(param.name).upper()]]
        _open(formatter, " ".join([ctx.command_path, *names, "[FLAGS]"]), self.help, opening.examples)
        _section(formatter, "Arguments", [(str(param.name).upper(), _meaning(param)) for param in arguments])

        left = {param.opts[0]: param for param in self.params if param not in arguments}
        values = dict(entry.partition("=")[::2] for entries in SUBJECTS.values() for entry in entries.split())
        for title, entries in ({"Common flags": opening.common} | SUBJECTS).items():
            flags = [entry.partition("=")[0] for entry in entries.split()]
            flags += list(left) if title == "Other flags" else []
            here = {flag: left.pop(flag) for flag in flags if flag in left}
            _section(formatter, title, [(_spelling(p, values.get(flag)), _meaning(p)) for flag, p in here.items()])
        formatter.write(f"\nThe manual has more, in {opening.page}.\n")


class ProgramHelp(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _open(formatter, "h3 COMMAND ...", self.help, FIRST_STEPS)
        left = dict(self.commands)
        for title, names in (_JOBS | {"Others": tuple(left)}).items():
            _section(formatter, title, [(name, left.pop(name).help or "") for name in names if name in left])
        formatter.write("\n`h3 COMMAND --help` has its examples and flags. docs/guide.md is the place to start.\n")


def _open(formatter: Any, usage: str, summary: str | None, examples: str) -> None:
    formatter.write(f"Usage: {usage}\n\n")
    formatter.write_text(summary or "")
    formatter.write("\nExamples:\n")
    for line in examples.strip().splitlines():
        formatter.write(f"  {line.strip()}\n")  # never wrapped, so that it can be pasted


def _section(formatter: Any, title: str, rows: list[tuple[str, str]]) -> None:
    if rows:
        with formatter.section(title):
            formatter.write_dl([(name.ljust(22), meaning) for name, meaning in rows], col_max=22)


def _spelling(option: Any, value: str | None) -> str:
    names = ", ".join(sorted([*option.opts, *option.secondary_opts], key=len))
    return names if option.is_flag else f"{names} {value or 'VALUE'}"


def _meaning(param: Any) -> str:
    notes = ["required"] if param.required and param.param_type_name == "option" else []
    if param.show_default and param.default not in (None, ..., ()) and param.default is not False:
        notes.append(f"default: {param.default}")
    notes += [f"or set {param.envvar}"] if param.envvar else []
    return f"{param.help} [{'; '.join(notes)}]" if notes else param.help or ""
