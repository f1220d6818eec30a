import onnxruntime
import pytest

pytest.register_assert_rewrite("tests.support")
onnxruntime.set_default_logger_severity(4)
