import base64
import time

import torch
from safetensors.torch import save_file

from h3.checkpoint.model_configs import find_model
from h3.record import request_json
from h3.serve.clips import KINDS
from h3.serve.stored_job import Take
from tests.support.clips import write_take


def data_uri(path):
    return f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"


def keyframe_body(uri, **more):
    condition = {"type": "image", "role": "keyframe", "frame_index": 0, "uri": uri}
    return {"task": "fl2va", "prompt": "A kite", "conditions": [condition], **more}


def refusal(reply, status=400):
    assert reply.status_code == status, reply.text
    return reply.json()["error"]["message"]


def until(look):
    deadline = time.monotonic() + 120
    while not look():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def finish(service, job_id, *numbers):
    """Record these takes as the supervisor would, each with files that hold their own names."""
    for number in numbers:
        for path in (service.clips.file(job_id, number, kind) for kind in KINDS):
            path.parent.mkdir(exist_ok=True)
            path.write_text(path.name)
        take = Take(service.store.get(job_id).order.request["seed"] + number, 1.0, {}, None, "CPU", [], number)
        service.store.change(job_id, lambda job, take=take: job.starting().with_take(take))


def made(client, latents=1000, **fields):
    """The id of a finished job of 56 frames, whose takes have true MP4s and `latents` bytes in place of latents."""
    service, usual = client.service, {"prompt": "A kite", "seconds": 2.3, "width": 96, "height": 64, "steps": 10}
    job = service.store.get(client.post("/v1/videos", json=usual | fields).raise_for_status().json()["id"])
    finish(service, job.id, *range(job.order.takes))
    for take in range(job.order.takes):
        write_take(service.clips.file(job.id, take), request_json(service.catalogue.request(job.order.fields_of(take))))
        if latents:
            service.clips.latents(job.id, take).write_bytes(bytes(latents))
    return job.id


def write_lora(path):
    """One that fits the demo model."""
    config, generator = find_model("demo").dit("transformer"), torch.Generator().manual_seed(0)
    layer, width = "transformer.transformer_blocks.0.attn.to_v", config.num_attention_heads * config.attention_head_dim
    shapes = {f"{layer}.lora_A.weight": (2, config.hidden_size), f"{layer}.lora_B.weight": (width, 2)}
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}, path)
    return path
