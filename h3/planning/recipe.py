"""A request's LoRAs, found and checked, and the sampler, steps and shifts that it will run with. No torch."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from h3.checkpoint.locate import PartFiles, label, locate, unused_dits
from h3.checkpoint.loras.choose import find_loras, lora_folders
from h3.checkpoint.loras.known import Known, says_turbo, turbo_lora
from h3.checkpoint.loras.lora import Lora, read_lora
from h3.checkpoint.loras.turbo_choice import held_lora, preset_lora
from h3.checkpoint.model_configs import DEMO, DITS, ModelConfigs, Part, dit_part
from h3.config.settings import USUAL_STEPS, Settings
from h3.core.paths import shell_word
from h3.core.sampler_names import ADD_NOISE, MULTISTEP
from h3.errors import InputError
from h3.models.dit import names
from h3.planning.demo_hint import vocabulary_hint
from h3.request import Request

MAX_LORAS = 16


@dataclass(frozen=True, eq=False)
class Recipe:
    request: Request  # with its LoRAs' whole paths, and the reference size that they want
    settings: Settings  # with the sampler, steps, shifts and turbo file that will be used
    part: Part  # which of the two DiTs
    source: PartFiles  # its files
    loras: tuple[tuple[Lora, float], ...]  # each with its scale
    missing: Known | None  # the preset's LoRA, if it has yet to be downloaded
    warnings: tuple[str, ...]

    @property
    def lora_lines(self) -> list[str]:
        waiting = [f"{self.missing.name}, to be downloaded from {self.missing.repo}"] if self.missing else []
        return [f"{lora.path.name} at scale {scale:g}: {lora.summary}" for lora, scale in self.loras] + waiting


def settle(request: Request, settings: Settings, configs: ModelConfigs) -> Recipe:
    """What the user has set wins over what a turbo LoRA asks for."""
    if len(request.loras) > MAX_LORAS:
        raise InputError(f"A job takes at most {MAX_LORAS} LoRAs, not {len(request.loras)}.")
    part = dit_part(request.task)
    source = locate(configs, part)
    files = find_loras(request.loras, configs)
    changes: dict[str, object] = {"loras": [f"{path}:{scale!r}" for path, scale in files]}
    missing = None

    warnings = [f"{path} is not used: this job needs the {label(part)}." for path in unused_dits(configs, part)]
    if source.too_large:
        warnings.append(
            f"{source.path.name} is used, as {source.too_large.name} is too large for this machine's memory. "
            "Name either with --weights."
        )
    if configs.name == DEMO and (hint := vocabulary_hint(request.prompt, configs.processor)):
        warnings.append(hint)
    given = [known for path, scale in files if scale and (known := turbo_lora(path))]
    turbo = given[0] if given else None
    # Steps that only repeat a preset's, as in a copy of its file, are not the user's choice and yield to the LoRA's.
    if turbo and settings.steps in (settings.turbo, USUAL_STEPS):
        settings = settings.without_steps()
    if len(given) > 1:
        warnings.append(
            f"Two turbo LoRAs add up, and will overshoot. The steps and shifts are those of {given[0].name}."
        )
    if settings.turbo and not turbo:
        turbo = preset_lora(settings.turbo, DITS[part], takes_adaln=_takes_adaln(configs, source))
        if configs.name == DEMO:
            warnings.append("The demo model runs the turbo preset's steps without its LoRA, which would not fit.")
        elif held := held_lora(settings.turbo, turbo, lora_folders(configs), partial(lora_fits, configs, part, source)):
            turbo = held[0]
            files.append((held[1], 1.0))
        else:
            missing = turbo
    if turbo and request.references and request.reference_short_edge is None:
        changes["reference_short_edge"] = "match"

    loras = tuple((checked_lora(path, configs, part, source), scale) for path, scale in files)
    warnings += [warning for lora, scale in loras if scale for warning in _lora_warnings(lora, part)]
    if isinstance(request.sampler, str):
        settings = settings.replace(sampler=request.sampler)
    if request.sampler is None or isinstance(request.sampler, str):
        warnings += _sampler_warnings(settings, turbo)
    settled = settings.replace(
        steps=request.steps or _steps(settings, turbo, configs),
        video_shift=settings.video_shift or (turbo.video_shift if turbo else None),
        audio_shift=settings.audio_shift or (turbo.audio_shift if turbo else None),
        turbo=turbo.name if turbo and (settings.turbo or given) else None,
    )
    return Recipe(request.replace(**changes), settled, part, source, loras, missing, tuple(warnings))


def _steps(settings: Settings, turbo: Known | None, configs: ModelConfigs) -> int:
    """The user's, else a turbo LoRA's, else the sampler's, else the model's."""
    if turbo and not settings.steps_given:
        return turbo.steps
    if settings.steps_given or settings.sampler in MULTISTEP:
        return settings.steps
    return configs.default_steps or settings.steps


def _lora_warnings(lora: Lora, part: Part) -> list[str]:
    name, turbo, warnings = lora.path.name, turbo_lora(lora.path), []
    if lora.variant not in (None, DITS[part]):
        warnings.append(f"{name} seems to be made for the other model, and this job uses the {label(part)}.")
    if turbo and not turbo.repo:
        warnings.append(
            f"{name} is not a turbo LoRA that h3 knows. By its name it is taken as one for {turbo.steps} steps, "
            "in place of any preset's, at the model's own shifts. --steps and the video_shift setting override that."
        )
    elif not turbo and says_turbo(lora.path):
        warnings.append(
            f"{name} may be a turbo LoRA, but its name gives no steps, so it is applied as any other. "
            "If it is one, give --steps, and use no turbo preset."
        )
    if lora.assumed_order:
        warnings.append(
            f"{name} does not say how it orders Q, K and V, and is read as {lora.assumed_order}. If it was trained on "
            f"one of ComfyUI's checkpoints, give --lora-qkv-order {shell_word(name)}=stacked (files.lora_qkv_order)."
        )
    return warnings


def _sampler_warnings(settings: Settings, turbo: Known | None) -> list[str]:
    name, warnings = settings.sampler, []
    if turbo and name != "euler":
        warnings.append(f"{turbo.name} was distilled for Euler steps. With {name} the clip may be overdone or noisy.")
    if settings.cache and name in ADD_NOISE:
        warnings.append(f"{name} adds new noise at every step, so the step cache will seldom skip, and err if it does.")
    elif settings.cache and name in MULTISTEP:
        warnings.append(f"{name} extrapolates from the last two steps, which magnifies the step cache's errors.")
    return warnings


def checked_lora(path: Path, configs: ModelConfigs, part: Part, source: PartFiles) -> Lora:
    """Read a LoRA's header, and see that it suits this DiT, pruned or not."""
    config, order = configs.dit(part), configs.files.qkv_order_of(path)
    lora = read_lora(path, names.wanted(config).shapes, config.num_attention_heads, DITS[part], order)
    table = source.time_table
    if table and (timed := [layer for layer in lora.pairs if layer.startswith("time_embedder")]):
        raise InputError(f"{path} adapts {timed[0]}, which a pruned DiT lacks. Use an unpruned one.")
    for width in lora.adaln_widths - {table[1] if table else None}:
        if width != config.time_embed_dim:
            raise InputError(f"{path} was made for a pruned DiT whose AdaLN is {width} wide, and this is not one.")
        if not _takes_adaln(configs, source):
            raise InputError(
                f"{path} adapts AdaLN at its full width, and this DiT is pruned. Use the LoRA's pruned conversion, "
                "or set files.time_embedder to an unpruned DiT, of which only the time embedder is read."
            )
    return lora


def _takes_adaln(configs: ModelConfigs, source: PartFiles) -> bool:
    return bool(configs.files.time_embedder) or source.time_table is None


def lora_fits(configs: ModelConfigs, part: Part, source: PartFiles, path: Path) -> bool:
    try:
        checked_lora(path, configs, part, source)
    except InputError:
        return False
    return True
