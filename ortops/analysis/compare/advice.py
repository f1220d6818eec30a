"""The commands that a comparison suggests."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from ortops.analysis.compare.request import Request
from ortops.cann.command import MODEL, cut_command, vacant_path
from ortops.cann.options import Options
from ortops.model.io.load import path_of


class Advice:
    """Writes command lines that repeat the user's own arguments.

    `options` are ATC's as the comparison took them, and `sample` gives the dump's inputs to `--input`.
    """

    def __init__(self, request: Request, options: Options, sample: Sequence[str]) -> None:
        self.request, given = request, request.options
        self._model = argument((request.source is not None and path_of(request.source)) or MODEL)
        files = [*_repeated("input", request.input_files), *request.sizes]
        self._files = files if request.inputs else []
        self._sample = _repeated("input", sample) or self._files
        self._further = [f"--{name}={value}" for name, value in request.further.items()]
        self._target = [*_flags(soc_version=options.soc, cann=options.cann), *self._further]
        self._operators = _repeated("ops", request.operator_files)
        mixlist = given.mixlist.path if given.mixlist else None
        self._mode = _flags(
            precision_mode=given.precision_mode,
            keep_dtype=given.keep.path,
            modify_mixlist=mixlist if mixlist and mixlist.is_file() else None,
        )

    def again(self, *more: str) -> str:
        request = self.request
        golden = argument(request.folder) if request.folder else self._model
        model = _flags(model=None if request.model is None else self._model)
        return self._compare(golden, *model, *self._files, *self._further, *more)

    def on_the_model(self) -> str:
        """The comparison with the model itself, on the inputs that the dump holds, which are past AIPP."""
        further = (x for x in self._further if not x.startswith("--insert_op_conf="))
        return self._compare(self._model, *further)

    def _compare(self, golden: str, *more: str) -> str:
        request = self.request
        limits = {**request.limits.given, "max-error": request.max_error}
        return self._line(
            "compare",
            golden,
            argument(request.other),
            *_flags(om=request.om),
            *(["--isolate"] if request.isolate else []),
            *(f"--stand-in={name}" for name in request.stand_ins),
            *(f"--{name.replace('_', '-')}={x}" for name, x in limits.items() if x is not None),
            *_flags(soc_version=request.options.soc, cann=request.options.cann),
            *self._mode,
            *more,
        )

    def precision(self) -> str:
        limit = self.request.max_error or self.request.limits.given.get("euclidean")
        given = [*self._sample, *self._target, *self._mode, *_flags(**{"max-error": limit or None})]
        return self._line("precision", self._model, *given)

    def fix(self) -> str:
        output = vacant_path(Path("fixed.onnx"), lambda _: False)
        return self._line("fix", self._model, "-o", str(output), *self._target)

    def cut(self, inputs: Sequence[str], output: str) -> str:
        line = cut_command(self._model, "suspect", inputs=inputs, outputs=[output])
        return f"{line} {shlex.join(self._operators)}".rstrip()

    def inspect(self, file: Path) -> str:
        return self._line("inspect", argument(file))

    def _line(self, *words: str) -> str:
        return shlex.join(["ortops", *words, *self._operators])


def _flags(**given: object) -> list[str]:
    return [word for name, x in given.items() if x is not None for word in _repeated(name, [x])]


def _repeated(flag: str, values: Sequence[object]) -> list[str]:
    return [word for each in values for word in (f"--{flag}", argument(each))]


def argument(path: object) -> str:
    """A path that no command takes for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)
