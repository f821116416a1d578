"""How the DiT attends."""

from typing import Literal

from h3.checked import Checked


class AttentionSettings(Checked):
    backend: Literal["auto", "flash", "cudnn", "sdpa"] = "auto"

    @property
    def approximations(self) -> list[str]:
        """Names, for the log and the MP4, of whatever departs from the model's own maths."""
        return []
