"""A pytest plugin that prints each failure when it happens, since the run may be killed before its summary."""

import sys


def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", file=sys.__stdout__, flush=True)


pytest_collectreport = pytest_runtest_logreport
