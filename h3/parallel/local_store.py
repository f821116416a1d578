"""The key-value store of a world of one. torch has such a store too, but not on Windows."""

import torch.distributed as dist


class LocalStore(dist.Store):
    def __init__(self) -> None:
        super().__init__()
        self._values: dict[str, bytes] = {}

    def set(self, key: str, value: str | bytes) -> None:
        self._values[key] = value.encode() if isinstance(value, str) else value

    def get(self, key: str) -> bytes:
        return self._values[key]

    def add(self, key: str, value: int) -> int:
        total = int(self._values.get(key, 0)) + value
        self.set(key, str(total))
        return total
