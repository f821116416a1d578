"""A LoRA file, checked against the DiT from its header alone. Every tensor is used, or named in an error."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from h3.checkpoint.headers import FLOATS, FileHeader, TensorEntry, read_header
from h3.checkpoint.locate import published_name
from h3.checkpoint.loras.alpha import file_alpha, module_alpha
from h3.checkpoint.loras.key_dialects import Key, Role, kind_refused, parse_key, targets
from h3.checkpoint.loras.known import Known, known_lora, known_order, refusal
from h3.checkpoint.naming import Runs
from h3.checkpoint.wanted import Shapes
from h3.config.file_settings import QkvOrder, Variant
from h3.errors import CheckpointError, InputError


@dataclass(frozen=True)
class Pair:
    """One layer gains `strength * up @ down`, and `bias`. `runs` picks the layer's rows of `up`."""

    down: TensorEntry | None
    up: TensorEntry | None
    bias: TensorEntry | None
    runs: Runs | None
    strength: float  # alpha over rank


@dataclass(frozen=True, eq=False)
class Lora:
    path: Path
    pairs: Mapping[str, Pair]  # by diffusers' name for the layer
    summary: str  # its ranks and alphas, and where those came from
    variant: Variant | None  # the DiT that it was made for, where that is known
    assumed_order: QkvOrder | None = None  # of its fused Q, K and V, where nothing settles that

    @property
    def adaln_widths(self) -> set[int]:
        return {pair.down.shape[1] for layer, pair in self.pairs.items() if pair.down and is_adaln(layer)}


def is_adaln(layer: str) -> bool:
    return layer.endswith(("adaln_proj.linear", "norm_out.linear"))


def read_lora(path: Path, shapes: Shapes, heads: int, variant: Variant, order: QkvOrder | None = None) -> Lora:
    """`shapes` are an unpruned DiT's. The width of AdaLN's input is left for the caller to judge.

    `order` is the user's word on how the file orders fused Q, K and V.
    """
    try:
        header = read_header(path)
    except CheckpointError as error:
        raise InputError(str(error)) from None
    if why := refusal(path, header.metadata):
        raise InputError(f"{path} is {why}. h3 cannot run it.")
    keys, component = _keys(header, variant)
    layers = [name.removesuffix(".weight") for name, shape in shapes.items() if len(shape) == 2]
    order = order or _evident_order(header, keys, shapes)
    assumed: QkvOrder | None = None if order else "interleaved"  # as diffusers reads such a file
    covers = targets(layers, heads, interleaved=(order or assumed) == "interleaved")
    _refuse_unused(path, [name for name, key in keys.items() if key.module not in covers], len(keys))

    modules: dict[str, dict[Role, str]] = {}
    for name, key in keys.items():
        if (other := modules.setdefault(key.module, {}).setdefault(key.role, name)) != name:
            raise InputError(f"{path} has both {other} and {name}, which mean the same.")
    known = known_lora(path)
    default = file_alpha(header, component, _listed_alpha(path, known, keys))
    pairs: dict[str, Pair] = {}
    alphas: dict[str, dict[str, None]] = {}  # by source, in the order met
    for module, names in modules.items():
        entries = {role: header.entries[name] for role, name in names.items()}
        for layer, runs in covers[module]:
            if layer in pairs:
                raise InputError(f"{path} adapts {layer} twice, the second time with {next(iter(names.values()))}.")
            _check_shapes(path, names, entries, layer, runs, shapes)
            strength = 1.0
            if "down" in entries:
                rank, own = entries["down"].shape[0], "alpha" in entries
                alpha = module_alpha(names["alpha"], entries["alpha"]) if own else default.of(layer, rank)
                strength = alpha / rank
                alphas.setdefault("its modules" if own else default.source, {})[f"{alpha:g} at rank {rank}"] = None
            pairs[layer] = Pair(entries.get("down"), entries.get("up"), entries.get("bias"), runs, strength)

    told = [f"alpha {_some(list(values))} (from {source})" for source, values in alphas.items()]
    prefixed = {"transformer": "fl2va", "transformer_ref": "ref2va"}.get(component)
    made_for = known.variant if known else prefixed
    return Lora(path, pairs, "; ".join([f"{len(pairs)} layers", *told]), made_for, assumed)  # type: ignore[arg-type]


def _evident_order(header: FileHeader, keys: dict[str, Key], shapes: Shapes) -> QkvOrder | None:
    """Trainers stack Q, K and V, except DiffSynth, which keeps the order of whichever checkpoint it was given.

    Only DiffSynth puts PEFT's adapter name on a fused layer.
    """
    if not any(key.peft and key.module.endswith("qkv_proj") for key in keys.values()):
        return "stacked"
    adaln = [header.entries[name] for name, key in keys.items() if key.role == "down" and "adaln_proj" in key.module]
    # Narrow AdaLN pairs come from a pruned DiT, and the pruned DiTs that DiffSynth trains on are ComfyUI's.
    pruned = any(entry.shape[1:] != shapes["norm_out.linear.weight"][1:] for entry in adaln)
    return known_order(header.path) or ("stacked" if pruned else None)


def _listed_alpha(path: Path, known: Known | None, keys: dict[str, Key]) -> float | None:
    """The table's alpha is for the publisher's own tensors. Converting or resizing folds it in or rewrites it."""
    name = published_name(path)
    only_renamed = all(key.peft for key in keys.values()) and "resized" not in name and "rank" not in name
    return known.alpha if known and (name == known.name or only_renamed) else None


def _keys(header: FileHeader, variant: Variant) -> tuple[dict[str, Key], str]:
    """The keys for this DiT, and diffusers' prefix on them if they have one. A file may hold both DiTs' LoRAs."""
    for name in header.entries:
        if kind := kind_refused(name):
            raise InputError(f"{header.path} is {kind} (it has {name}). h3 applies plain LoRAs to the DiT only.")
    keys = {name: key for name in header.entries if (key := parse_key(name))}
    _refuse_unused(header.path, [name for name in header.entries if name not in keys], len(header.entries))
    for_ref = {name: key for name, key in keys.items() if "transformer_ref." in key.prefix}
    if for_ref and variant == "ref2va":
        return for_ref, "transformer_ref"
    if len(for_ref) == len(keys):
        raise InputError(f"{header.path} is for the Ref2VA model (its keys say so), and this job has no references.")
    keys = {name: key for name, key in keys.items() if name not in for_ref}
    return keys, "transformer" if all(key.prefix == "transformer." for key in keys.values()) else ""


def _refuse_unused(path: Path, names: list[str], total: int) -> None:
    if len(names) == total:
        raise InputError(f"{path} is not a LoRA for MiniMax-H3: it has {_some(names) or 'no tensors'}.")
    if names:
        raise InputError(f"{path} has tensors that fit no layer of MiniMax-H3: {_some(names)}.")


def _check_shapes(
    path: Path, names: dict[Role, str], entries: dict[Role, TensorEntry], layer: str, runs: Runs | None, shapes: Shapes
) -> None:
    if names.keys() != {"bias"} and not {"down", "up"} <= names.keys():
        raise InputError(f"{path}: {_some(list(names.values()))} lacks the other half of its pair.")
    if "bias" in names and f"{layer}.bias" not in shapes:
        raise InputError(f"{path}: {names['bias']} changes a bias that MiniMax-H3 does not have.")
    rows, columns = runs.stored_shape(shapes[f"{layer}.weight"]) if runs else shapes[f"{layer}.weight"]
    down = (*entries["down"].shape, 0, 0) if "down" in entries else (0, 0)
    rank = max(down[0], 1)
    expected = {"down": (rank, down[1] if is_adaln(layer) else columns), "up": (rows, rank), "bias": (rows,)}
    for role, entry in entries.items():
        if role != "alpha" and (entry.shape != expected[role] or entry.dtype not in FLOATS):
            found, needed = f"{entry.dtype} {list(entry.shape)}", f"16- or 32-bit floats {list(expected[role])}"
            raise InputError(f"{path}: {names[role]} is {found}, and this model needs {needed}.")


def _some(items: list[str]) -> str:
    return ", ".join(items[:3]) + (f" and {len(items) - 3} more" if len(items) > 3 else "")
