"""Compares the results of the two sides."""

from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import tomllib
from results import Attempt, verdict

OUTCOMES = ("passed", "failed", "skipped", "not run")


@dataclass(frozen=True)
class Difference:
    """Tests that pass only on stock Salt, and why."""

    tests: list[str]
    reason: str

    def covers(self, test: str) -> bool:
        return any(fnmatchcase(test.partition("[")[0], f"*/{pattern}") for pattern in self.tests)


def read_differences(path: Path) -> list[Difference]:
    return [Difference(**entry) for entry in tomllib.loads(path.read_text())["difference"]]


@dataclass(frozen=True)
class Comparison:
    tests: list[str]
    stock: dict[str, list[Attempt]]
    saltgate: dict[str, list[Attempt]]
    differences: list[Difference]

    def only_on_stock(self) -> list[str]:
        passed = [test for test in self.tests if verdict(self.stock[test]) == "passed"]
        return [test for test in passed if verdict(self.saltgate[test]) in ("failed", "skipped")]

    def through_saltgate(self) -> list[str]:
        return [test for test in self.tests if verdict(self.saltgate[test]) == "passed"]

    def with_traffic(self) -> list[str]:
        return [test for test in self.through_saltgate() if any(attempt.messages for attempt in self.saltgate[test])]

    def summary(self) -> list[str]:
        lines = [f"{len(self.tests)} tests use a master and a minion."]
        for name, side in (("stock Salt", self.stock), ("through Saltgate", self.saltgate)):
            counts = Counter(verdict(side[test]) for test in self.tests)
            late = sum(verdict(side[test]) == "passed" and side[test][0].outcome != "passed" for test in self.tests)
            lines.append(f"{name}: " + ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES) + f" ({late} passed on a rerun)")
        builds = Counter(self.saltgate[test][-1].build for test in self.tests if self.saltgate[test])
        lines += [f"Saltgate {build} ran {count} tests." for build, count in builds.most_common()]
        lines.append(f"The gateway carried jobs or requests during {len(self.with_traffic())} of the tests that passed.")
        for difference in self.differences:
            count = sum(map(difference.covers, self.only_on_stock()))
            lines.append(f"{count} only on stock Salt: {difference.reason}")
        return lines

    def problems(self) -> list[str]:
        problems = []
        for test in self.only_on_stock():
            if not any(difference.covers(test) for difference in self.differences):
                problems.append(f"{test} passes only on stock Salt: see {self.saltgate[test][-1].log}")
        for test in self.through_saltgate():
            if any(difference.covers(test) for difference in self.differences):
                problems.append(f"{test} passes through Saltgate: take it out of differences.toml")
        missing = [test for test in self.tests if not self.stock[test] or not self.saltgate[test]]
        if missing:
            problems.append(f"{len(missing)} tests have not run on both sides")
        if not self.with_traffic():
            problems.append("no test that passed sent anything through Saltgate")
        return problems
