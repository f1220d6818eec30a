"""`ortops exec`."""

import builtins
import functools
import importlib.util
import runpy
import shutil
import sys
import types
from pathlib import Path

import click

from ortops.cli import HandOver, common
from ortops.cli.children import cover_children
from ortops.runtime.install import install


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with `python -m`.")
@common.ops_option
@click.argument("program")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def exec(program: str, args: tuple[str, ...], is_module: bool) -> None:
    """Run a Python PROGRAM, unchanged, so that its ONNX Runtime sessions take Ascend models.

    PROGRAM is a script, or a Python command on the PATH. It gets ARGS, and its exit status is
    that of this command. The Python processes that it starts take such models too.
    """
    if is_module:
        _search_first(Path.cwd())
        if not program or importlib.util.find_spec(program.partition(".")[0] or "?") is None:
            raise click.UsageError(f"there is no module {program!r}")
        start = functools.partial(_run_module, program)
    else:
        path = Path(program := _script(program)).absolute()
        path = path / "__main__.py" if path.is_dir() else path
        _search_first(path.resolve().parent)
        start = functools.partial(_run_script, path)
    sys.argv = [program, *args]
    install()
    cover_children()
    raise HandOver(start)


def _new_main() -> dict[str, object]:
    """A new `__main__`. It stays in place for the program's threads and exit handlers, as runpy's would not."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    return vars(main)


def _run_script(path: Path) -> None:
    names = _new_main()
    names["__file__"] = str(path)
    builtins.exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), names)


def _run_module(name: str) -> None:
    _new_main()
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]  # What `python -m` calls.


def _search_first(folder: Path) -> None:
    """Put a folder on the path, in the place of the one that Python put there for the command itself."""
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
