"""Scenes as pixels and samples."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor

from h3.bench.toy.scene import DIRECTIONS, PITCHES, SHAPES, Scene
from h3.core.geometry import Geometry, Size

_CROSSING = 6.0  # seconds from wall to wall, where the shape turns round
_HOP = 0.3  # of the shape's room, once a second
_LOUDEST = 0.4  # of full scale


def path(scenes: Sequence[Scene], times: Tensor) -> Tensor:
    """(scenes, times, 2): x and y, from 0 to 1 across the shape's room. `times` is (scenes or 1, times), in seconds."""
    times = times + _since(scenes, times)
    start = times.new_tensor([scene.start for scene in scenes])[:, None]
    heading = times.new_tensor([DIRECTIONS[scene.plot.direction] for scene in scenes])[:, None]
    x, y = (1 - ((start + heading * times[..., None] / _CROSSING) % 2 - 1).abs()).unbind(-1)
    landed = 1 - (math.pi * times).sin().abs()
    return torch.stack([x, y.lerp(landed, _HOP * _bounces(scenes, times))], -1)


def pixels(scenes: Sequence[Scene], size: Size, times: Tensor) -> Tensor:
    """(scenes, 3, times, height, width), from 0 to 1."""
    radius = times.new_tensor([scene.radius for scene in scenes]).view(-1, 1, 1, 1)
    across, down = path(scenes, times)[:, :, None, None].unbind(-1)
    x = torch.arange(0.5, size.width, device=times.device) - radius - across * (size.width - 2 * radius)
    y = torch.arange(0.5, size.height, device=times.device)[:, None] - radius - down * (size.height - 2 * radius)

    # How far each pixel lies outside the shape gives an edge one pixel soft.
    circle = x.hypot(y) - radius
    square = torch.maximum(x.abs(), y.abs()) - 0.9 * radius
    triangle = torch.maximum((2 * x.abs() - y - radius) / math.sqrt(5), y - radius)
    shape = times.new_tensor([SHAPES.index(scene.plot.shape) for scene in scenes]).view_as(radius)
    outside = torch.where(shape == 0, circle, torch.where(shape == 1, square, triangle))

    ground, rgb = times.new_tensor([(scene.ground, scene.rgb) for scene in scenes])[..., None, None, None].unbind(1)
    return ground.lerp(rgb, (0.5 - outside).clamp(0, 1)[:, None])


def samples(scenes: Sequence[Scene], count: int, device: torch.device) -> Tensor:
    """(scenes, 2, count). A bouncing shape's tone is struck at each landing."""
    rate, ticks = Geometry.sample_rate, torch.arange(count, device=device)
    times, hertz = ticks[None] / rate, ticks.new_tensor([PITCHES[scene.plot.pitch] for scene in scenes])
    tone = (hertz[:, None] * ticks % rate * (2 * math.pi / rate)).sin()
    since = (times + _since(scenes, times)) % 1
    struck = 0.2 + 0.8 * (since / 0.05).clamp(max=1) * (-4 * since).exp()
    loudness = _LOUDEST * torch.where(_bounces(scenes, times) > 0, struck, 0.7)
    angle = path(scenes, times)[..., 0] * (math.pi / 2)
    return (loudness * tone)[:, None] * torch.stack([angle.cos(), angle.sin()], 1)


def portrait(scene: Scene, size: Size, share: float = 0.6) -> Scene:
    """The shape alone, at rest in the middle and filling `share` of the short side: a reference for its looks."""
    plot = replace(scene.plot, direction="nowhere", bounces=False)
    return replace(scene, plot=plot, radius=share * min(size.width, size.height) / 2, start=(0.5, 0.5))


def picture(scene: Scene, size: Size, seconds: float = 0.0) -> Image.Image:
    frame = pixels([scene], size, torch.tensor([[seconds]]))[0, :, 0]
    return Image.fromarray(frame.mul(255).round().byte().permute(1, 2, 0).numpy())


def _bounces(scenes: Sequence[Scene], like: Tensor) -> Tensor:
    return like.new_tensor([[scene.plot.bounces] for scene in scenes])


def _since(scenes: Sequence[Scene], like: Tensor) -> Tensor:
    return like.new_tensor([[scene.since] for scene in scenes])
