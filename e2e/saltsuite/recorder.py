"""A pytest plug-in that picks the tests to run, and writes down how each one ended. Both sides of the comparison load it."""

import faulthandler
import inspect
import json
import os
import re
import time
from collections.abc import Generator
from pathlib import Path

import pytest
from saltfactories.bases import SaltDaemon

# Salt allows most tests 90 s, and does not count their fixtures. This limit does, and ends the whole pytest.
TEST_LIMIT_SECONDS = 900
# The factories would try three times, for up to four minutes each, to start a daemon that hangs.
START_LIMIT_SECONDS = 75

MAKES_MASTER = re.compile(r"\bsalt_master_daemon\(")
MAKES_MINION = re.compile(r"\bsalt_(minion|proxy_minion|syndic)_daemon\(")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--list-to", type=Path, help="write the ids of the tests that use a master and a minion to this file")
    parser.addoption("--only", type=Path, help="run only the tests whose ids this file lists")
    parser.addoption("--record-to", type=Path, help="append a line of JSON to this file as each test starts and ends")


def pytest_configure(config: pytest.Config) -> None:
    path = config.getoption("--record-to")
    if path:
        config.pluginmanager.register(Recorder(path))


stock_start = SaltDaemon.start


def start_once(daemon: SaltDaemon, *args: str, start_timeout: float | None = None, **_: object) -> object:
    limit = min(start_timeout or daemon.start_timeout, START_LIMIT_SECONDS)
    return stock_start(daemon, *args, max_start_attempts=1, start_timeout=limit)


SaltDaemon.start = start_once


def uses_master_and_minion(item: pytest.Function) -> bool:
    """Reports whether the test and its fixtures, between them, ask the factories for both."""
    source = inspect.getsource(item.function)
    # A parameter may name a fixture, for request.getfixturevalue.
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
    names = [*item.fixturenames, *(value for value in parameters if isinstance(value, str))]
    for name in names:
        for fixture in item.session._fixturemanager.getfixturedefs(name, item) or ():
            source += inspect.getsource(fixture.func)
            names.extend(needed for needed in fixture.argnames if needed not in names)
    return bool(MAKES_MASTER.search(source) and MAKES_MINION.search(source))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    listing = config.getoption("--list-to")
    if listing:
        listing.write_text(json.dumps([item.nodeid for item in items if uses_master_and_minion(item)], indent=0))
    only = config.getoption("--only")
    if only:
        wanted = set(json.loads(only.read_text()))
        items[:] = [item for item in items if item.nodeid in wanted]


class Recorder:
    """Writes each test as failed when it starts, and again when it ends, so that one which ends pytest has a result too."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.reports: list[pytest.TestReport] = []
        self.stderr = os.dup(2)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self.reports = []
        self.write(item.nodeid, "failed", "pytest ended during the test")
        faulthandler.dump_traceback_later(TEST_LIMIT_SECONDS, exit=True, file=self.stderr)
        result = yield
        self.write(item.nodeid, *self.outcome())
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    def outcome(self) -> tuple[str, str]:
        for outcome in ("failed", "skipped"):
            for report in self.reports:
                if report.outcome == outcome:
                    return outcome, f"{report.when}: {report.longreprtext[-4000:]}"
        return "passed", ""

    def write(self, test: str, outcome: str, detail: str) -> None:
        line = {
            "test": test,
            "outcome": outcome,
            "detail": detail,
            "time": time.time(),
            "properties": dict(self.reports[-1].user_properties) if self.reports else {},
        }
        with self.path.open("a") as file:
            print(json.dumps(line), file=file)
