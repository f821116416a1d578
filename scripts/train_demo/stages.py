"""The stages in order, and the folder in the diffusers layout that they fill."""

import json
import warnings
from collections.abc import Iterable

import torch
from diffusers import MiniMaxH3Scheduler

from scripts.train_demo import dit, joins, text, vaes
from scripts.train_demo.plan import GEOMETRY, SHIFTS, Plan

STAGES = {
    "text": ("text_encoder", text.train),
    "video": ("vae", vaes.train_video),
    "audio": ("audio_vae", vaes.train_audio),
    "dit": ("transformer", dit.train),
    "editing": ("transformer", dit.train_editing),
    "joins": ("audio_vae", joins.train),
}
# A component's library, class and folder. The two variants of the DiT are one.
_COMPONENTS = {
    "transformer": ("diffusers", "MiniMaxH3Transformer3DModel", "transformer"),
    "transformer_ref": ("diffusers", "MiniMaxH3Transformer3DModel", "transformer"),
    "vae": ("diffusers", "AutoencoderKLMiniMaxH3", "vae"),
    "audio_vae": ("diffusers", "AutoencoderKLMiniMaxH3Audio", "audio_vae"),
    "text_encoder": ("transformers", "Qwen3VLForConditionalGeneration", "text_encoder"),
    "processor": ("transformers", "Qwen3VLProcessor", "processor"),
    "tokenizer": ("transformers", "Qwen2Tokenizer", "processor"),
    **{name: ("diffusers", "MiniMaxH3Scheduler", name) for name in SHIFTS},
}


def train(plan: Plan, stages: Iterable[str]) -> None:
    """A stage that has finished trains no further, and writes its part again."""
    plan.model.mkdir(parents=True, exist_ok=True)
    if plan.device.type == "cuda":
        torch.set_float32_matmul_precision("high")
    for stage in stages:
        part, train_part = STAGES[stage]
        plan.seeded(stage)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # diffusers' use of weight_norm
            train_part(plan).save_pretrained(plan.model / part)
    _write_index(plan)


def _write_index(plan: Plan) -> None:
    for name, shift in SHIFTS.items():
        MiniMaxH3Scheduler(shift=shift).save_pretrained(plan.model / name)
    index = {
        "_class_name": "MiniMaxH3ModularPipeline",
        "_blocks_class_name": "MiniMaxH3Blocks",
        "canvas_short_edge": GEOMETRY.short_edge,
        "canvas_max_pixels": GEOMETRY.max_pixels,
        "reference_image_short_edge": GEOMETRY.reference_short_edge,
        "default_steps": 12,
    }
    for name, (*hint, folder) in _COMPONENTS.items():
        index[name] = [*hint, {"type_hint": hint, "pretrained_model_name_or_path": ".", "subfolder": folder}]
    (plan.model / "modular_model_index.json").write_text(json.dumps(index, indent=2))
