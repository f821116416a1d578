"""A clip's time line, in its three units: frames, latent frames, and latents of sound.

The video VAE takes 17 frames at a time. The first of a chunk's 5 latent frames covers one frame, and the others four
each. A second has 24 frames and 40 latents of sound.
"""

from h3.core.geometry import AUDIO_LATENTS_PER_SECOND, FPS, Geometry

FRAME_TIME = AUDIO_LATENTS_PER_SECOND / FPS  # one frame's length in latents of sound, which are RoPE's unit of time


def frames_of(latent: int, geometry: Geometry) -> range:
    """The video frames that a latent frame encodes."""
    each = (geometry.chunk_frames - 1) // (geometry.chunk_latents - 1)
    chunk, place = divmod(latent, geometry.chunk_latents)
    end = chunk * geometry.chunk_frames + place * each + 1
    return range(end - (each if place else 1), end)


def latent_at(frame: int, geometry: Geometry) -> int:
    """The latent frame that holds a frame."""
    first = frame // geometry.chunk_frames * geometry.chunk_latents
    return next(
        latent for latent in range(first, first + geometry.chunk_latents) if frame in frames_of(latent, geometry)
    )


def frame_at(seconds: float, frames: int) -> int:
    """The nearest frame, which may lie outside the clip. A negative time counts from the end."""
    frame = round(min(abs(seconds), 1e9) * FPS)
    if seconds < 0:
        return frames - max(1, frame)
    return frames - 1 if frame == frames else frame  # the clip's own length means its last frame


def sound_at(frame: int) -> int:
    """The nearest latent of sound. Always count from a film's start: rounded lengths, added up, would drift."""
    return round(frame * FRAME_TIME)
