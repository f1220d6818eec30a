"""The `ortops` command, run inside the test's process."""

from click.testing import CliRunner

from ortops.cli import main


def ortops_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
