"""The `ortops` command. It imports each subcommand when it is called, and ends its errors in plain lines."""

import importlib
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import click

from ortops import __version__
from ortops.errors import OrtOpsError, OrtOpsWarning, unexpected
from ortops.model.io.overwrite_guard import overwrite_guard


class _Help(NamedTuple):
    """What `--help` says of a command."""

    summary: str
    example: str


_QUESTIONS = {
    "How do I get my model ready for the chip, in one go?": {
        "port": _Help(
            "Check, fix and simulate a model, and write a folder that is ready to compile.",
            "--model=det.onnx --soc_version=Ascend310B4 --input samples --into out",
        )
    },
    "How do I run this Ascend model here?": {
        "run": _Help("Run a model and summarise its outputs.", "model.onnx --input x=image.npy"),
        "exec": _Help(
            "Run a Python program whose sessions then take Ascend models.",
            "evaluate.py --model model.onnx",
        ),
        "lower": _Help("Rewrite a model in standard ONNX operators.", "model.onnx -o plain.onnx"),
        "shapes": _Help(
            "Print the type and shape of every value.", 'model.onnx --input-shape "x:1~8,3,224,224"'
        ),
        "ops": _Help("List the operators, or describe one.", "NPURmsNorm"),
    },
    "Will Huawei's compiler take my model, and read it as I mean it?": {
        "check": _Help(
            "List what is wrong with a model, here or for the compiler.",
            "model.onnx --target cann --soc_version Ascend310P3",
        ),
        "fix": _Help(
            "Rewrite a model so that the compiler reads it rightly.",
            'model.onnx -o mended.onnx --input_shape "x:1,3,224,224"',
        ),
        "cut": _Help(
            "Take the part of a model between named tensors.",
            "model.onnx --outputs logits -o head.onnx",
        ),
    },
    "Will it survive float16, or int8?": {
        "precision": _Help(
            "Simulate float16, and find the nodes to keep in float32.",
            "model.onnx --input sample.npz",
        ),
        "quantize": _Help(
            "Write an int8 deploy model, without CANN.", "model.onnx --input samples -o deploy.onnx"
        ),
        "layers": _Help(
            "Rank the int8 layers of a quantised model by their error.",
            "float.onnx deploy.onnx --input sample.npz",
        ),
    },
    "Which nodes will be slow?": {
        "speed": _Help(
            "List the nodes that will be slow on the chip.", "model.onnx --soc_version Ascend310B4"
        )
    },
    "The chip's answer is wrong: which node?": {
        "compare": _Help("Find the first node at which a dump goes wrong.", "model.onnx dump"),
        "dump": _Help(
            "Write the outputs of every node.", "model.onnx --input x=image.npy -o golden"
        ),
        "inspect": _Help("Say what a compiled model or a dump holds.", "model.om model.onnx"),
    },
}
_COMMANDS = {name: entry for each in _QUESTIONS.values() for name, entry in each.items()}


class _Modules(Mapping[str, click.Command]):
    """The commands by name. Each is the function of its name in the module of its name."""

    def __getitem__(self, name: str) -> click.Command:
        example = _COMMANDS[name].example
        command: click.Command = getattr(importlib.import_module(f"ortops.cli.{name}"), name)
        command.epilog = f"\b\nExample:\n  ortops {name} {example}"
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class HandOver(BaseException):
    """Carries a function that takes over the process, clear of how a command's errors end."""


class _Group(click.Group):
    """The command `ortops`, whose help lists the commands by the question that they answer."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for question, entries in _QUESTIONS.items():
            formatter.write(f"\n{question}\n")
            with formatter.indentation():
                formatter.write_dl([(name.ljust(width), x.summary) for name, x in entries.items()])

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except HandOver as request:
            (program,) = request.args
        program()
        sys.exit()

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings(), overwrite_guard():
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


@click.group(
    cls=_Group,
    commands=_Modules(),
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda word: word.replace("-", "_"),
    },
    epilog="`ortops COMMAND --help` has the options and an example. Exit status: 0 fine, 1 the "
    "model or the comparison fails, 2 wrong usage.",
)
@click.version_option(__version__)
@click.pass_context
def main(context: click.Context) -> None:
    """Run, check and debug ONNX models for Huawei's Ascend chips, with no chip and no CANN."""
    if context.invoked_subcommand != "exec":
        import onnxruntime

        # ONNX Runtime would log each failure a second time, in its own words.
        onnxruntime.set_default_logger_severity(4)
