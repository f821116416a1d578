"""A folder in the diffusers layout is read strictly, and a fault is named before any model runs."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import h3

NAME = "proj_out.weight"


def rewrite(change):
    def damage(shard):
        tensors = {name: tensor.clone() for name, tensor in load_file(shard).items()}
        change(tensors)
        save_file(tensors, shard)

    return damage


def configure(**changes):
    def damage(shard):
        path = shard.with_name("config.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda shard: shard.unlink(), "is missing"),
        (lambda shard: shard.write_bytes(shard.read_bytes()[:-100]), "partly downloaded"),
        (lambda shard: shard.with_name("config.json").write_text("{"), "not valid JSON"),
        (rewrite(lambda tensors: tensors.pop(NAME)), f"lacks {NAME}"),
        (rewrite(lambda tensors: tensors.update(stray=torch.ones(1))), "unknown tensor stray"),
        (rewrite(lambda tensors: tensors.update({NAME: tensors[NAME][1:]})), f"{NAME} has the shape"),
        (rewrite(lambda tensors: tensors.update({NAME: tensors[NAME].to(torch.int8)})), f"{NAME} is stored as I8"),
        (configure(num_layers=1), "unknown tensor transformer_blocks.1"),
        (configure(new_idea=True), "new_idea"),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_name(checkpoint, tmp_path, damage, message):
    part = shutil.copytree(checkpoint, tmp_path / "model") / "transformer"
    damage(next(path for path in part.glob("*.safetensors") if NAME in load_file(path)))
    seen = []
    with pytest.raises(h3.CheckpointError, match=message):
        h3.Pipeline.from_pretrained(part.parent, device="cpu").generate(h3.Request(prompt="x"), on_progress=seen.append)
    assert seen == []
