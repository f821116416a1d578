"""Modules that an earlier release had under another name. The old name imports the very same module."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# A package takes its modules with it, unless they have rows of their own.
MOVED = {
    "h3.attention.plan": "h3.attention.choosing",
    "h3.batch.jobs": "h3.batch.named_jobs",
    "h3.batch.rows": "h3.batch.job_rows",
    "h3.batch.run": "h3.batch.runner",
    "h3.bench.attention": "h3.bench.attention_speed",
    "h3.bench.clip": "h3.bench.clip_time",
    "h3.bench.decode": "h3.bench.decode_speed",
    "h3.bench.expansion": "h3.bench.expansion_validity",
    "h3.bench.forward": "h3.bench.forward_speed",
    "h3.bench.measure": "h3.bench.gpu_timing",
    "h3.bench.memory": "h3.bench.memory_budgets",
    "h3.bench.serve": "h3.bench.serve_load",
    "h3.bench.streaming": "h3.bench.streaming_cost",
    "h3.bench.ulysses": "h3.bench.ulysses_share",
    "h3.checked": "h3.core.checked",
    "h3.cli.options": "h3.cli.flags",
    "h3.conditioning": "h3.stages.conditioning",
    "h3.config.attention": "h3.config.attention_settings",
    "h3.config.expansion": "h3.config.expansion_settings",
    "h3.config.files": "h3.config.file_settings",
    "h3.config.memory": "h3.config.memory_settings",
    "h3.config.parallel": "h3.config.parallel_settings",
    "h3.decode": "h3.stages.decoding",
    "h3.denoise": "h3.stages.loop",
    "h3.dit": "h3.models.dit",
    "h3.dit.blocks": "h3.models.dit.block_store",
    "h3.dit.cache": "h3.models.dit.step_cache",
    "h3.dit.run": "h3.models.dit.forward",
    "h3.encoders": "h3.models.encoders",
    "h3.expansion.refusals": "h3.expansion.endpoint_refusals",
    "h3.geometry": "h3.core.geometry",
    "h3.inputs.rows": "h3.inputs.row_counts",
    "h3.inputs.sources": "h3.inputs.reference_readers",
    "h3.job": "h3.planning.job",
    "h3.kernels.attention.twin": "h3.kernels.attention.torch_attention",
    "h3.kernels.block.twins": "h3.kernels.block.torch_ops",
    "h3.kernels.lora.fused": "h3.kernels.lora.fused_product",
    "h3.kernels.msa.attention": "h3.kernels.msa.cache_attention",
    "h3.kernels.msa.cache": "h3.kernels.msa.kv_cache",
    "h3.kernels.msa.rows": "h3.kernels.msa.row_ops",
    "h3.layout": "h3.core.layout",
    "h3.m3.placement": "h3.m3.layer_spread",
    "h3.m3.replay": "h3.m3.step_graph",
    "h3.m3.sampling": "h3.m3.token_choice",
    "h3.media.streams": "h3.media.container_streams",
    "h3.model_configs": "h3.checkpoint.model_configs",
    "h3.parallel.replay": "h3.parallel.attention_graph",
    "h3.parallel.streams": "h3.parallel.cuda_streams",
    "h3.paths": "h3.core.paths",
    "h3.placement": "h3.planning",
    "h3.placement.allocator": "h3.stages.allocator",
    "h3.placement.pinning": "h3.models.offload.pinning",
    "h3.placement.plan": "h3.planning.placement",
    "h3.placement.split": "h3.models.offload.split",
    "h3.placement.streaming": "h3.models.offload.streaming",
    "h3.placement.trees": "h3.models.offload.trees",
    "h3.preview": "h3.stages.preview",
    "h3.prompt.references": "h3.prompt.reference_rules",
    "h3.recipe": "h3.planning.recipe",
    "h3.schedule": "h3.core.schedule",
    "h3.serve.dialects": "h3.serve.body_dialects",
    "h3.serve.fence": "h3.serve.gradio_limits",
    "h3.serve.jobs": "h3.serve.stored_job",
    "h3.serve.options": "h3.serve.serve_options",
    "h3.serve.planner": "h3.serve.plan_cache",
    "h3.serve.ranks": "h3.serve.worker_group",
    "h3.serve.refusals": "h3.serve.http_refusals",
    "h3.serve.sources": "h3.serve.client_uris",
    "h3.sizing": "h3.planning.sizing",
    "h3.toy": "h3.bench.toy",
    "h3.toy.hint": "h3.planning.demo_hint",
    "h3.weights": "h3.checkpoint",
    "h3.weights.catalogue": "h3.checkpoint.tensor_catalogue",
    "h3.weights.checkpoint": "h3.checkpoint.opening",
    "h3.weights.loras.dialects": "h3.checkpoint.loras.key_dialects",
    "h3.worker": "h3.serve.worker",
}


def new_name(module: str) -> str | None:
    """Where a module is now, or None if it never moved."""
    if module in MOVED:
        return MOVED[module]
    package, _, name = module.rpartition(".")
    return f"{moved}.{name}" if package and (moved := new_name(package)) else None


class OldNames(MetaPathFinder, Loader):
    """Goes first in `sys.meta_path`. Python's own finder would load a second copy of a module in a moved package."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        moved = new_name(fullname)
        return ModuleSpec(fullname, self, loader_state=moved) if moved and find_spec(moved) else None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)
