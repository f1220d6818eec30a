"""The guide, from PyTorch's export to the comparison."""

from tests.support.manual import follow


def test_its_commands_print_what_is_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("guide.md", tmp_path)
    assert "node_pow_4" in (tmp_path / "report.html").read_text()
