import re


def assert_findings(findings, *patterns):
    """The findings match these patterns, one each and in order."""
    lines = list(map(str, findings))
    assert len(lines) == len(patterns), lines
    for line, pattern in zip(lines, patterns, strict=True):
        assert re.search(pattern, line), line
