"""A share of all of onnx's backend cases, which a sample of them cannot show."""

from tests.support.backend_cases import collected, converts, runnable


def test_most_newer_cases_reach_opset_18():
    cases = filter(None, (runnable(name) for name in collected() if "_expanded" not in name))
    reached = [converts(case, 18) for case in cases if case.opset > 18]
    assert sum(reached) >= 0.8 * len(reached) > 0
