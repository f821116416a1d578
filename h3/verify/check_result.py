"""One line of the report."""

from dataclasses import dataclass

_ROUNDING = 1e-3  # the relative error that float32 sums in another order stay well within


@dataclass(frozen=True)
class CheckResult:
    check: str
    passed: bool | None  # None: a measurement with no right answer, or a check that could not decide
    detail: str

    @classmethod
    def of_errors(cls, check: str, ours: float, theirs: float) -> "CheckResult":
        """Relative errors against the library in float32: ours, and the library's own in our precision."""
        limit = 2 * theirs + _ROUNDING
        return cls(check, ours <= limit, f"relative error {ours:.1e}; the limit is {limit:.1e}")

    def __str__(self) -> str:
        return f"{'-' if self.passed is None else 'ok' if self.passed else 'FAILED':7}{self.check}: {self.detail}"
