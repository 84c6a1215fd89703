"""What `check` returns."""

import dataclasses
from typing import Literal

Verdict = Literal["ok", "warning", "failure", "skipped"]
Said = tuple[Verdict, str]  # A finding without its topic.


@dataclasses.dataclass(frozen=True)
class Finding:
    topic: str
    verdict: Verdict
    message: str


@dataclasses.dataclass(frozen=True)
class Checkup:
    """What `check` found. Print it to read the findings.

    Attributes:
        findings: Each has a `topic`, a `verdict` and a `message`.
    """

    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        """Whether the env will train. It may still have warnings."""
        return all(finding.verdict != "failure" for finding in self.findings)

    def __str__(self) -> str:
        return "\n".join(f"{f.verdict:9}{f.topic:14}{f.message}" for f in self.findings)
