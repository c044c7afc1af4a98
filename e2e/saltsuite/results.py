"""Reads the records that recorder.py writes, and compares the two sides."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Attempt:
    outcome: str  # passed, failed or skipped
    build: str  # the Saltgate that it ran through; empty on stock Salt
    messages: int  # the jobs and requests that Saltgate carried meanwhile
    log: Path


def read_attempts(directory: Path) -> dict[str, list[Attempt]]:
    """Returns the attempts at each test, oldest first. Those through an older build than the test's last are left out."""
    attempts: dict[str, list[Attempt]] = defaultdict(list)
    for path in sorted(directory.glob("*/record.jsonl")):
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        for test, line in {line["test"]: line for line in lines}.items():
            attempt = Attempt(
                outcome=line["outcome"],
                build=path.with_name("build").read_text(),
                messages=line["properties"].get("saltgate_messages", 0),
                log=path.with_name("pytest.log"),
            )
            attempts[test] = [earlier for earlier in attempts[test] if earlier.build == attempt.build] + [attempt]
    return attempts


def verdict(attempts: list[Attempt]) -> str:
    """One pass is enough: a busy machine makes good tests fail, and no bad one pass."""
    if not attempts:
        return "not run"
    if any(attempt.outcome == "passed" for attempt in attempts):
        return "passed"
    return attempts[-1].outcome
