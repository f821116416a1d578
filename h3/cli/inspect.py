"""h3 inspect."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from h3.cli.options import Model, RequestFlags, request_flags
from h3.model_configs import RELEASED, offline_geometry


@request_flags
def inspect(
    flags: RequestFlags,
    model: Model = RELEASED,
    out_dir: Annotated[Path | None, Option(help="Write the inputs here, as the model will get them.")] = None,
) -> None:
    """Show what a request amounts to, with no weights and no network."""
    from h3.inputs import describe, prepare_inputs, write_inputs

    request, geometry = flags.request(), offline_geometry(model)
    inputs = prepare_inputs(request, geometry)
    if out_dir:
        write_inputs(inputs, geometry, out_dir)
    print(json.dumps(describe(request, inputs, geometry), indent=2))
