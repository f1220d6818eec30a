import os
import signal

import onnxruntime
import pytest

pytest.register_assert_rewrite("tests.support")
onnxruntime.set_default_logger_severity(4)
# Reports are broken into lines of that width. readline sets it for children, unseen by os.environ.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")
# A shell's background job ignores Ctrl-C, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="Run all of onnx's backend cases.")
