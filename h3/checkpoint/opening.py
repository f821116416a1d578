"""Open the parts of a model that a job needs."""

import logging
from collections.abc import Mapping
from pathlib import Path

from h3.checkpoint.decoder_file import DECODER_PREFIXES
from h3.checkpoint.hub import download
from h3.checkpoint.locate import PartFiles, fused_order, label, locate
from h3.checkpoint.model_configs import ModelConfigs, Part
from h3.checkpoint.shards import Shards
from h3.checkpoint.tensors import Shapes, Tensors, Wanted
from h3.events import Monitor

log = logging.getLogger(__name__)


def open_files(configs: ModelConfigs, wanted: Mapping[Part, Wanted], monitor: Monitor) -> dict[Part, Tensors]:
    """Every part, checked against what is wanted of it, with no weights read yet."""
    sources = {part: locate(configs, part) for part in wanted}
    decoder = None
    if "vae" in wanted and configs.files.decoder:
        own = _half(wanted["vae"], decoder=True)
        decoder = Shards([Path(configs.files.decoder)], own, fused_order(configs, "vae", sources["vae"]))
        log.info(
            "The video decoder is %s, with %d blocks", configs.files.decoder, configs.part("vae")["decoder_num_layers"]
        )
        wanted = {**wanted, "vae": _half(wanted["vae"], decoder=False)}
    paths = {part: source.paths(wanted[part]) for part, source in sources.items()}
    opened: dict[Part, Tensors] = {}

    def open_part(part: Part) -> None:
        opened[part] = shards = Shards(paths[part], wanted[part], fused_order(configs, part, sources[part]))
        if decoder and part == "vae":
            shards.add(decoder)
        if sources[part].path.is_file():
            log.info("The %s is %s", label(part), sources[part].path)

    # A bad local file is found before an hour's download.
    remote = [part for part in wanted if sources[part].repo]
    for part in wanted:
        if part not in remote:
            open_part(part)
    if configs.repo:
        download(configs.repo, configs.folder, [path for part in remote for path in paths[part]], monitor)
    for part in remote:
        open_part(part)
    return opened


def _half(vae: Wanted, *, decoder: bool) -> Wanted:
    """The video VAE's decoder or its encoder. The file may hold the other too, and FastVideo's calibration."""
    shapes = {name: shape for name, shape in vae.shapes.items() if name.startswith(DECODER_PREFIXES) == decoder}
    return Wanted(shapes, lambda name: name.startswith(DECODER_PREFIXES) != decoder or name.endswith(".input_amax"))


def open_time_embedder(configs: ModelConfigs, shapes: Shapes) -> Tensors | None:
    """From an unpruned DiT, or just the shard of one that has it."""
    if not configs.files.time_embedder:
        return None
    paths = [path for path in PartFiles(Path(configs.files.time_embedder)).paths() if path.exists()]
    return Shards(paths or [Path(configs.files.time_embedder)], Wanted(shapes, unused=lambda name: True))
