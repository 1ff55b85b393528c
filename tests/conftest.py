import os

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def pytest_addoption(parser, pluginmanager):
    if not pluginmanager.has_plugin("timeout"):
        parser.addini("timeout", "has no effect without pytest-timeout")
    parser.addoption("--programs", type=int, default=200, help="how many generated programs the property tests try")
    parser.addoption("--no-skips", action="store_true", help="fail a test that skips, unless it is marked gpu")


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` is for machines that have a card but none of the packages that the other tests import."""
    if config.getoption("markexpr") == "gpu" and not collection_path.name.startswith(
        ("test_devices", "devices", "tests")
    ):
        return True


def _refuse_skip(report, config):
    if config.getoption("--no-skips") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else _refuse_skip(report, item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)
