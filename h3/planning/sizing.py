"""Measure a job for planning, from its inputs and its files' headers. No torch."""

import math
from pathlib import Path
from typing import Any

from h3.checkpoint.encodings import stays_packed
from h3.checkpoint.locate import PartFiles, fused_order, locate
from h3.checkpoint.model_configs import DitConfig, ModelConfigs
from h3.checkpoint.tensor_catalogue import catalogue
from h3.config.settings import Settings
from h3.core.geometry import Size
from h3.inputs import Inputs, describe
from h3.models.dit import names
from h3.planning.machine import Machine
from h3.planning.needs import Needs, Weights
from h3.planning.recipe import Recipe

_EXPANDED_ROWS = 2000  # allowed for an expanded prompt, whose length is not known until after planning
_TURBO_RANK = 128  # assumed for a turbo LoRA that has not been downloaded yet


def measure(recipe: Recipe, inputs: Inputs, configs: ModelConfigs, machine: Machine) -> Needs:
    """The job's sizes. The caller has already settled whether the linear layers have 8 bits."""
    item = machine.activation_bytes(recipe.settings)
    rows = describe(recipe.request, inputs, configs.geometry)["rows_by_part"]
    return Needs(
        config=configs.dit(recipe.part),
        parts=_parts(configs),
        geometry=configs.geometry,
        weights=_weights(recipe, configs, item),
        settings=recipe.settings,
        item=item,
        canvas=inputs.canvas,
        frames=inputs.frames,
        text_rows=rows["text"] + (_EXPANDED_ROWS if recipe.request.expand else 0),
        given_rows=rows["given"],
        media=tuple(given.frames.shape[:3] for given in inputs.media if given.frames is not None),
        gpus=machine.gpus,
    )


def measure_vaes(
    canvas: Size, frames: int, blocks: tuple[int, ...], settings: Settings, configs: ModelConfigs, machine: Machine
) -> Needs:
    """For encoding or decoding a clip with no job. `blocks` has the bytes of each DiT block now on the device."""
    return Needs(
        config=configs.dit("transformer"),
        parts=_parts(configs),
        geometry=configs.geometry,
        weights=Weights(blocks, blocks, packed_vae=_vae_is_packed(configs)),
        settings=settings,
        item=machine.activation_bytes(settings),
        canvas=canvas,
        frames=frames,
        text_rows=0,
        media=((frames, canvas.height, canvas.width),),
        gpus=machine.gpus,
    )


def _parts(configs: ModelConfigs) -> dict[str, dict[str, Any]]:
    return {part: configs.part(part) for part in ("text_encoder", "vae", "audio_vae")}


def _weights(recipe: Recipe, configs: ModelConfigs, item: int) -> Weights:
    config, source, taken = configs.dit(recipe.part), recipe.source, 1 if recipe.settings.eight_bit_linear else item
    shapes, found = names.block_shapes(config), {}
    if not source.repo and source.present:
        wanted = names.wanted(config, source.time_table)
        found = catalogue(source.paths(wanted), wanted, fused_order(configs, recipe.part, source))

    stored, resting, packed = [], [], False
    for prefix in map(names.block_prefix, range(config.num_layers)):
        stored.append(0)
        resting.append(0)
        for name, shape in shapes.items():
            count = math.prod(shape)
            nbytes = found[prefix + name].nbytes if found else count * item
            packed |= (small := stays_packed(nbytes, count, taken))
            stored[-1] += nbytes
            resting[-1] += nbytes if small else count * taken
    lora, rank = _lora_bytes(recipe, config, item)
    encodings = [weight.stored.encoding for weight in found.values()]
    eight_bit = next((encoding.arithmetic for encoding in encodings if encoding.arithmetic), None)
    return Weights(tuple(stored), tuple(resting), packed, lora, rank, _vae_is_packed(configs), eight_bit)


def _vae_is_packed(configs: ModelConfigs) -> bool:
    if (source := PartFiles(Path(configs.files.decoder)) if configs.files.decoder else locate(configs, "vae")).repo:
        return False
    return any(entry.dtype in ("I8", "F8_E4M3") for entry in source.entries().values())


def _lora_bytes(recipe: Recipe, config: DitConfig, item: int) -> tuple[int, int]:
    """The most that the LoRAs add to one block, and the most rank that they stack on one product."""
    shapes, most, widest = names.block_shapes(config), 0, 0
    for prefix in map(names.block_prefix, range(config.num_layers)):
        total = 0
        for layers in names.BLOCK_LAYERS.values():
            rank = _TURBO_RANK * len(layers) if recipe.missing else 0
            for lora, _ in recipe.loras:
                pairs = (lora.pairs.get(prefix + layer) for layer in layers)
                rank += sum(down.shape[0] for down in {pair.down for pair in pairs if pair and pair.down})
            rows, columns = shapes[f"{layers[0]}.weight"]
            total += rank * (len(layers) * rows * item + columns * (1 if recipe.settings.eight_bit_linear else item))
            widest = max(widest, rank)
        most = max(most, total)
    return most, widest
