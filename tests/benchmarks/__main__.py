"""Times ensemble_kit beside the installed peers, and prints the worst ratio first."""

import argparse
import json
import re
import sys
import warnings
from pathlib import Path

from tests.benchmarks import features, matrix, system, workloads
from tests.benchmarks.measuring import run_contest
from tests.benchmarks.reporting import describe, draw_chart, print_report


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few workloads, in under five minutes")
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="run where it matches 'group: workload'"
    )
    parser.add_argument("--fresh", action="store_true", help="the real tables that were never tuned on")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each contestant")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every measurement")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios")
    options = parser.parse_args()
    options.only = f": ({'|'.join(workloads.FRESH)})$" if options.fresh else options.only
    warnings.simplefilter("ignore")

    contests = [*matrix.contests(options.quick), *(() if options.quick else features.contests())]
    run_contest(contests[0], 1)  # Else the first contest's memory would include loading the libraries.
    rows = []
    for contest in contests:
        if re.search(options.only, f"{contest.group}: {contest.name}"):
            rows.append(run_contest(contest, options.repeats))
            print(describe(rows[-1]), file=sys.stderr, flush=True)
            if options.json:
                options.json.write_text(json.dumps(rows, indent=1))
    print_report(rows)
    if options.chart:
        draw_chart(rows, options.chart)
    for name, check in system.CHECKS.items():
        if not options.quick and re.search(options.only, f"system: {name}"):
            print(f"{name}: {check()}", flush=True)


main()
