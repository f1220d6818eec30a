"""The `ortops` command: arguments and printing only."""

import click

from ortops.cli.group import Commands

_SUMMARIES = {
    "run": "Run a model and summarise its outputs.",
    "lower": "Rewrite a model in standard ONNX operators.",
    "shapes": "Print the type and shape of every value.",
    "check": "List what is wrong with a model, here or for Huawei's compiler.",
    "fix": "Rewrite a model so that Huawei's compiler reads it rightly.",
    "precision": "Find out whether a model survives float16.",
    "layers": "Rank the int8 layers of a deploy model by their error.",
    "dump": "Write the outputs of every node.",
    "compare": "Find the first node at which a dump goes wrong.",
    "inspect": "Say what a compiled model or a dump holds.",
    "ops": "List the operators, or describe one.",
}


@click.group(
    cls=Commands, summaries=_SUMMARIES, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="ortops")
def main() -> None:
    """Run, lower and inspect ONNX models in the dialect of Huawei's Ascend chips.

    Exit status: 0 fine, 1 the model or the comparison fails, 2 wrong usage.
    """
