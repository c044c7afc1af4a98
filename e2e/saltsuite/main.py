"""Runs Salt's integration tests on stock Salt and through Saltgate. It fails if one passes only on stock Salt and is not listed."""

import argparse
import os
import sys
from pathlib import Path

from report import Comparison, read_differences
from results import read_attempts
from session import HERE, Side, list_tests


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, required=True, help="Salt's unpacked source package")
    parser.add_argument("--results", type=Path, required=True, help="directory that keeps results and logs between runs")
    parser.add_argument("--programs", type=Path, required=True, help="directory of saltgate and saltgate-shim")
    parser.add_argument("--build", required=True, help="name of that build; results under this name are not taken again")
    parser.add_argument("--report", action="store_true", help="run nothing, and compare the results so far")
    parser.add_argument("match", nargs="*", help="take only the tests whose id contains one of these")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    if sys.platform != "linux" or os.geteuid() != 0:
        sys.exit("error: the sandbox for Salt's tests needs root on Linux")
    source = arguments.source.resolve()
    results = arguments.results.resolve()
    plugin = ("-p", "through_saltgate", f"--saltgate={arguments.programs.resolve()}")
    stock = Side(source, results / "stock")
    saltgate = Side(source, results / "saltgate", arguments.build, plugin)
    differences = read_differences(HERE / "differences.toml")
    tests = [test for test in list_tests(source, results / "list") if any(part in test for part in arguments.match or [""])]
    if not tests:
        sys.exit(f"error: no test's id contains any of {arguments.match}\nhint: the ids are in {results / 'list' / 'tests.json'}")

    def compare() -> Comparison:
        return Comparison(tests, read_attempts(stock.results), read_attempts(saltgate.results), differences)

    if not arguments.report:
        stock.run(tests, times=1)
        saltgate.run(tests, times=1)
        # Salt's tests fail now and then on a busy machine, so a difference counts once it has shown twice.
        saltgate.run(compare().only_on_stock(), times=2)

    comparison = compare()
    print("\n".join(comparison.summary()))
    problems = comparison.problems()
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
