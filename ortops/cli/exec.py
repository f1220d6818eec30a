"""`ortops exec`."""

import functools
import importlib.util
import runpy
import shutil
import sys
from pathlib import Path

import click

from ortops.cli import common
from ortops.cli.group import HandOver
from ortops.runtime.install import install


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with `python -m`.")
@common.ops_option
@click.argument("program")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def exec(program: str, args: tuple[str, ...], is_module: bool) -> None:
    """Run a Python PROGRAM, unchanged, so that its ONNX Runtime sessions take Ascend models.

    PROGRAM is a script, or a Python command on the PATH. It gets ARGS, and its exit status is
    that of this command.
    """
    if is_module:
        _search_first(Path.cwd())
        if not program or importlib.util.find_spec(program.partition(".")[0] or "?") is None:
            raise click.UsageError(f"there is no module {program!r}")
        start = functools.partial(runpy.run_module, program, run_name="__main__", alter_sys=True)
    else:
        program = _script(program)
        _search_first(Path(program).resolve().parent)
        start = functools.partial(runpy.run_path, program, run_name="__main__")
    sys.argv = [program, *args]
    install()
    raise HandOver(start)


def _search_first(folder: Path) -> None:
    """In the place of the folder that Python put there for the command itself."""
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)


def _script(name: str) -> str:
    if Path(name, "__main__.py").is_file():
        return name
    if (found := name if Path(name).is_file() else shutil.which(name)) is None:
        raise click.UsageError(f"{name!r} is no file, and no command on the PATH")
    with Path(found).open("rb") as file:
        start = file.read(1024)
    is_foreign = b"python" not in start if start.startswith(b"#!") else b"\0" in start
    if is_foreign and not found.endswith(".py"):
        advice = "give the script itself, or -m and a module"
        raise click.UsageError(f"{found} is not a Python script; {advice}")
    return found
