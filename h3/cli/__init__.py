"""The `h3` command. Exit status 2 means bad input, and 1 a job that failed or a checked prompt with errors."""

import io
import logging
import sys

import typer

from h3.cli.batch import batch
from h3.cli.bench import bench
from h3.cli.compare import compare
from h3.cli.doctor import doctor
from h3.cli.download import download
from h3.cli.editing import edit, extend, story, upscale
from h3.cli.export import decode, export
from h3.cli.generate import generate
from h3.cli.help_text import CommandHelp, ProgramHelp
from h3.cli.inspect import inspect
from h3.cli.process import run_as_process
from h3.cli.prompts import check_prompt, expand
from h3.cli.serve import serve
from h3.cli.verify import verify
from h3.errors import H3Error, InputError


class _Stderr(logging.Handler):
    """Looks standard error up each time, because the progress bars swap it to keep lines above them."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr)


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Video with stereo sound from MiniMax-H3.",
        cls=ProgramHelp,
        context_settings={"max_content_width": 110},
        rich_markup_mode=None,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for command in (
        generate,
        edit,
        extend,
        story,
        upscale,
        export,
        batch,
        serve,
        doctor,
        download,
        verify,
        inspect,
        decode,
        expand,
        check_prompt,
        compare,
        bench,
    ):
        app.command(cls=CommandHelp)(command)
    return app


def program() -> None:
    """What the `h3` executable runs."""
    run_as_process(main)


def main(arguments: list[str] | None = None) -> None:
    log, handler = logging.getLogger("h3"), _Stderr()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # Windows gives pipes a code page that lacks most letters
    try:
        # On Windows, typer would otherwise expand *, %NAME% and $NAME in every argument, prompts included.
        build_app()(arguments, prog_name="h3", windows_expand_args=False)
    except H3Error as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except RuntimeError as error:
        import torch

        if not isinstance(error, torch.OutOfMemoryError):
            raise
        print("error: The GPU ran out of memory. Close what else uses it, or lower --max-gpu-memory.", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
