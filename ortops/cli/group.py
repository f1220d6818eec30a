"""The group of commands: it imports each when it is called, and ends its errors in plain lines."""

import importlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import click

from ortops.errors import OrtOpsError, OrtOpsWarning, unexpected
from ortops.model.ledger import ledger


class _Modules(Mapping[str, click.Command]):
    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names

    def __getitem__(self, name: str) -> click.Command:
        if name not in self._names:
            raise KeyError(name)
        command: click.Command = getattr(importlib.import_module(f"ortops.cli.{name}"), name)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Commands(click.Group):
    def __init__(self, summaries: Mapping[str, str], **settings: Any) -> None:
        """Each command is the function of its name in the module of its name."""
        super().__init__(**settings)
        self._summaries, self.commands = summaries, _Modules(summaries)  # type: ignore[assignment]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self._summaries.items()))

    def invoke(self, ctx: click.Context) -> Any:
        import onnxruntime

        # ONNX Runtime would log each failure a second time, in its own words.
        onnxruntime.set_default_logger_severity(4)
        with warnings.catch_warnings(), ledger():
            warnings.simplefilter("default", OrtOpsWarning)
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            try:
                return super().invoke(ctx)
            except (OrtOpsError, MemoryError) as error:
                _complain("error", error if isinstance(error, OrtOpsError) else "out of memory")
                ctx.exit(1)
            except KeyboardInterrupt:
                _complain("error", "interrupted")
                ctx.exit(130)
            except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
                raise
            except Exception as error:
                # A full disk or a closed terminal is no bug.
                outside = isinstance(error, OSError)
                _complain("error", error if outside else unexpected("the command", error))
                ctx.exit(1)


def _complain(kind: str, message: object) -> None:
    from ortops.report.text import printable

    click.echo(f"{kind}: {printable(str(message).strip())}", err=True)
