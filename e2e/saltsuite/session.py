"""Runs pytest on Salt's source, in the sandbox."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

from results import read_attempts

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
INTEGRATION = "tests/pytests/integration"
PYTESTS_AT_ONCE = 3  # they spend much of their time waiting


class Side:
    """Stock Salt, or Salt through one build of Saltgate. Each pytest that it starts gets a directory under results."""

    def __init__(self, source: Path, results: Path, build: str = "", options: tuple[str, ...] = ()) -> None:
        self.source = source
        self.results = results
        self.build = build
        self.options = options

    def run(self, tests: list[str], times: int) -> None:
        """Runs those of the tests that have had fewer attempts than that. One pytest takes a directory, to share its daemons."""
        groups = [list(group) for _, group in groupby(tests, key=top_directory)]
        with ThreadPoolExecutor(PYTESTS_AT_ONCE) as pool:
            list(pool.map(lambda group: self.run_directory(group, times), groups))

    def run_directory(self, tests: list[str], times: int) -> None:
        directory = top_directory(tests[0])
        while due := self.due(tests, times):
            print(f"{self.results.name}: {directory}: {len(due)} to run", flush=True)
            output = self.run_once(directory, due)
            if not (output / "record.jsonl").exists():
                sys.exit(f"error: pytest ran no test\nhint: see {output / 'pytest.log'}")

    def due(self, tests: list[str], times: int) -> list[str]:
        attempts = read_attempts(self.results)
        return [test for test in tests if sum(attempt.build == self.build for attempt in attempts[test]) < times]

    def run_once(self, directory: str, tests: list[str]) -> Path:
        output = self.results / f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{directory}"
        output.mkdir(parents=True)
        (output / "build").write_text(self.build)
        (output / "tests.json").write_text(json.dumps(tests))
        files = dict.fromkeys(test.partition("::")[0] for test in tests)
        options = [f"--only={output / 'tests.json'}", f"--record-to={output / 'record.jsonl'}", *self.options]
        run_pytest(self.source, output, [*options, *files])
        return output


def top_directory(test: str) -> str:
    return test.removeprefix(INTEGRATION + "/").partition("/")[0]


def list_tests(source: Path, output: Path) -> list[str]:
    """Returns the ids of the integration tests that use a master and a minion."""
    listing = output / "tests.json"
    if not listing.exists():
        output.mkdir(parents=True, exist_ok=True)
        status = run_pytest(source, output, ["--collect-only", f"--list-to={listing}", INTEGRATION])
        if status != 0:
            listing.unlink(missing_ok=True)
            sys.exit(f"error: pytest could not collect Salt's tests\nhint: see {output / 'pytest.log'}")
    tests: list[str] = json.loads(listing.read_text())
    return tests


def run_pytest(source: Path, output: Path, arguments: list[str]) -> int:
    # None of the caller's variables get in: they may hold proxies and credentials. CI gives daemons longer to start.
    environment = {
        "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
        "PYTHONPATH": str(HERE),
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "CI": "1",
    }
    sandbox = [str(HERE / "sandbox.sh"), str(CHECKOUT), str(output)]
    pytest = ["pytest", "-p", "recorder", "--rootdir=.", "-v", "--tb=short", "--disable-warnings", "--run-slow", "--core-tests"]
    with (output / "pytest.log").open("w") as log:
        command = [*sandbox, *pytest, *arguments]
        return subprocess.run(command, cwd=source, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log).returncode
