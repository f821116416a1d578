"""From a device's name to a device that exists."""

import torch

from h3.errors import InputError


def choose_device(name: str | torch.device | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"The device must be cpu, cuda or cuda:N, not {name!r}.")
    if device.type == "cpu":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no device {device}: torch sees {torch.cuda.device_count()} CUDA GPUs.")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
