import pytest
import torch

from h3.bench import accuracy
from h3.bench.gpu_timing import relative_error
from h3.bench.seeded import SeededTensors
from h3.models.dit import names
from tests.models.dit.runs import CONFIG, prepared

NORMS = ("norm1.weight", "norm2.weight", "norm.weight")


def velocities(device, step=5, **settings):
    run, work = prepared(device, **settings)
    return torch.cat([velocity.flatten() for velocity in run.forward(work.video, work.audio, step)])


def test_fp8_is_near_the_exact_result_and_not_equal_to_it(device):
    assert 0.005 < relative_error(velocities(device, fp8=True), velocities(device)) < 0.06


def test_fp8_holds_when_the_residual_stream_passes_a_million(device):
    class Outliers(SeededTensors):
        """One channel of every row is 3e6, and the norms' gains are what a model would need to hear the others."""

        def read(self, name):
            tensor, loud = super().read(name), 3e6 / CONFIG.hidden_size**0.5
            if name.endswith(("proj_in.bias", "context_embedder.bias")):
                tensor[3] = 3e6
            elif name == "token_refiner.final_norm.weight":
                tensor[3] = loud
            elif name.startswith(("transformer_blocks", "norm_out")) and name.endswith(NORMS):
                tensor *= loud
                tensor[3] = 0.1
            return tensor

    tensors = Outliers(names.wanted(CONFIG).shapes, device)
    assert prepared(device, tensors=tensors)[0].fixed[:, 3].min() > 1e6
    exact = velocities(device, tensors=tensors)
    assert 0.005 < relative_error(velocities(device, tensors=tensors, fp8=True), exact) < 0.06


@pytest.mark.gpu
@pytest.mark.parametrize("fp8", [False, True])
def test_triton_kernels_match_torch(device, fp8):
    ours, in_torch = (velocities(device, kernels=kernels, fp8=fp8) for kernels in ("triton", "torch"))
    assert relative_error(ours, in_torch) < (0.03 if fp8 else 0.01)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, {"preset": "fast", "attention": {"sparse": {"min_rows": 0}}}])
def test_a_forward_never_waits_for_the_device_and_repeats_exactly(device, settings):
    run, work = prepared(device, **settings)
    first = [run.forward(work.video, work.audio, step)[0] for step in (0, 5)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        again = [run.forward(work.video, work.audio, step)[0] for step in (0, 5)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(torch.cat(first), torch.cat(again))


@pytest.mark.gpu
def test_at_full_width_the_error_is_no_worse_than_diffusers():
    with torch.no_grad():
        assert all(errors["ratio"] <= 1.2 for errors in accuracy.errors(accuracy.mixed_layout(), 4).values())
