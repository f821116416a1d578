"""How clips are made, as opposed to what they show. docs/settings.md explains each field."""

from typing import Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer

from h3.config.attention_settings import AttentionSettings
from h3.config.expansion_settings import ExpansionSettings
from h3.config.file_settings import FileSettings
from h3.config.linear_settings import LINEAR_LABELS, Arithmetic
from h3.config.memory_settings import MemorySettings
from h3.config.parallel_settings import ParallelSettings
from h3.core.checked import Checked
from h3.core.sampler_names import MULTISTEP, MULTISTEP_STEPS, SamplerName

USUAL_STEPS = 50
INT8_DECODER, OTHER_DECODER = "INT8 video decoder", "substitute video decoder"


class CacheSettings(Checked):
    """The step cache, which skips all but the first block in steps where little changes."""

    threshold: float = Field(0.08, gt=0)
    """Skip while the first block's effect has changed by less than this share."""
    warmup: float = Field(0.2, ge=0, le=1)
    """The share of the steps, from the first, that always run in full."""
    max_skips: int = Field(2, ge=1)
    """The most steps that are skipped in a row."""


class Mp4Settings(Checked):
    """How the MP4 is encoded."""

    crf: int = Field(18, ge=1, le=51)
    """x264's quality. Lower is better, and larger."""
    preset: Literal["ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower"] = "veryfast"
    """x264's speed. Slower makes a smaller file."""


def _usual_steps(others: dict[str, Any]) -> int:
    if isinstance(others["turbo"], int):
        return others["turbo"]
    return MULTISTEP_STEPS if others["sampler"] in MULTISTEP else USUAL_STEPS


class Settings(Checked):
    """How clips are made. `Pipeline.from_pretrained` builds these from a preset, a file and its keywords."""

    sampler: SamplerName = "euler"
    """For requests that name none."""
    turbo: Literal[4, 8] | str | None = None
    """The published LoRA for this many steps, or a known one by name."""
    steps: int = Field(default_factory=_usual_steps, ge=1, le=1000)
    """For requests that give none. The default follows the turbo LoRA and the sampler."""
    video_shift: float | None = Field(None, ge=0.01, le=100)
    """How far the picture's schedule bends towards high noise. None is the checkpoint's."""
    audio_shift: float | None = Field(None, ge=0.01, le=100)
    """The same for the sound."""
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    """With "auto", bfloat16 on a GPU and float32 on a CPU."""
    kernels: Literal["auto", "triton", "torch"] = "auto"
    """For norms, RoPE and SwiGLU. With "auto", Triton's on a GPU."""
    linear: Arithmetic | Literal["auto"] | None = None
    """The arithmetic of the blocks' linear layers. None is as `fp8` says; `linear_layers` reads the two."""
    fp8: bool | Literal["auto"] = False
    """Whether those layers are in FP8. With "auto", wherever the card has it."""
    attention: AttentionSettings = AttentionSettings()
    """The back end, its bits, and sparsity."""
    cache: CacheSettings | None = None
    """The step cache. None is off."""
    decoder_bits: Literal[16, 8] = Field(16, exclude_if=lambda bits: bits == 16)
    """8 runs the video decoder in INT8. 16 is float32 where `dtype` is."""
    mp4: Mp4Settings = Mp4Settings()
    """The quality of the MP4."""
    files: FileSettings = FileSettings()
    """Which files the model and its LoRAs are read from."""
    memory: MemorySettings = MemorySettings()
    """The budgets for the GPU and the host."""
    parallel: ParallelSettings = ParallelSettings()
    """How several GPUs share a job."""
    expansion: ExpansionSettings = ExpansionSettings()
    """The language model that rewrites prompts."""

    @property
    def steps_given(self) -> bool:
        """Whether `steps` was set. If not, the job's sampler, its LoRA or the model may change the default."""
        return "steps" in self.model_fields_set

    @property
    def linear_layers(self) -> Arithmetic | Literal["auto"]:
        """All but `plain` have 8 bits. A job that is about to run has no `auto`."""
        return self.linear or ("auto" if self.fp8 == "auto" else "fp8" if self.fp8 else "plain")

    @property
    def eight_bit_linear(self) -> bool:
        """Whether the blocks' linear layers have 8 bits."""
        return self.linear_layers != "plain"

    def with_linear(self, arithmetic: Arithmetic) -> Self:
        """By `fp8` alone where that can say it, so that one choice is always recorded in one way."""
        return self.replace(fp8="fp8" in arithmetic, linear=None if arithmetic in ("plain", "fp8") else arithmetic)

    def replace(self, **changes: Any) -> Self:
        """A change to `fp8` alone takes effect, whatever `linear` was."""
        return super().replace(**({"linear": None} if "fp8" in changes else {}) | changes)

    def without_steps(self) -> "Settings":
        """A copy whose steps are the default again."""
        return Settings(**{name: getattr(self, name) for name in self.model_fields_set - {"steps"}})

    @model_serializer(mode="wrap")
    def _only_given_steps(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out a default `steps`. Otherwise stored settings would load again as if the user had set it."""
        return {name: value for name, value in dump(self).items() if name != "steps" or self.steps_given}

    @property
    def approximations(self) -> list[str]:
        """Names, for the log and the MP4, of whatever departs from the model's own maths."""
        turbo = ["turbo LoRA"] if self.turbo else []
        linear = [f"{LINEAR_LABELS[self.linear_layers]} linear layers"] if self.eight_bit_linear else []
        cache = ["step cache"] if self.cache else []
        return turbo + linear + self.attention.approximations + cache + self.decoder_approximations

    @property
    def decoder_approximations(self) -> list[str]:
        """Those of `approximations` that act only in decoding."""
        return [INT8_DECODER] * (self.decoder_bits == 8) + [OTHER_DECODER] * bool(self.files.decoder)

    @field_validator("dtype", mode="before")
    @classmethod
    def _not_half(cls, dtype: object) -> object:
        if dtype in ("float16", "fp16", "half"):
            raise ValueError("float16 ends at 65,504 and the model's activations pass a million. Use bfloat16.")
        return dtype
