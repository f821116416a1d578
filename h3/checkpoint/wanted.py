"""What a model expects of a checkpoint. No torch."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from h3.errors import CheckpointError

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Wanted:
    """One part's tensors, under diffusers' and transformers' names."""

    shapes: Shapes
    unused: Callable[[str], bool] = lambda name: False  # tensors that may be there, and are left unread

    def check_names(self, found: Collection[str], where: object) -> None:
        missing = [name for name in self.shapes if name not in found]
        unknown = [name for name in found if name not in self.shapes and not self.unused(name)]
        for names, fault in ((missing, "lacks"), (unknown, "has the unknown tensor")):
            if names:
                more = f" and {len(names) - 1} more" if len(names) > 1 else ""
                raise CheckpointError(f"{where} does not match its config: it {fault} {names[0]}{more}.")
