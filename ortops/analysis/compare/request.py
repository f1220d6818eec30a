"""What a user asks to have compared."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ortops.analysis.accuracy.metrics import Thresholds
from ortops.analysis.out_nodes import up_to_out_nodes
from ortops.cann.line.table import Further
from ortops.cann.options import Options
from ortops.cann.precision.options import Precision, options_of
from ortops.chip.dump.manifest import MANIFEST
from ortops.definition import Array
from ortops.errors import InputError
from ortops.model.io.load import ModelSource, path_of


def is_folder(golden: ModelSource) -> bool:
    """Whether the path is a folder. One that does not exist is taken for what its name suggests."""
    path = path_of(golden)
    return path is not None and (path.is_dir() or not (path.exists() or path.suffix))


@dataclass(frozen=True)
class Request:
    """The arguments of `compare`, and what only a command line knows of them."""

    golden: ModelSource
    other: Path
    model: ModelSource | None
    isolate: bool
    stand_ins: Collection[str]
    limits: Thresholds
    precision: Precision | None
    inputs: Mapping[str, Array] | None
    om: Path | None
    max_error: float | None
    input_files: Sequence[str] = ("INPUTS.npz",)
    operator_files: Sequence[Path] = ()
    further: Further = field(default_factory=dict)
    sizes: Sequence[str] = ()
    """The flags that give the shapes of raw input files."""

    def __post_init__(self) -> None:
        folder, model = self.folder, self.model
        if folder is None and model is not None:
            raise InputError("the reference is a model already; `model` goes with a folder")
        if folder and self.inputs:
            raise InputError(f"{folder}: a dump has its own inputs; give the model in its place")
        needs_model = self.isolate or self.stand_ins or self.precision is not None
        if folder and needs_model and (model is None or not (folder / MANIFEST).exists()):
            needs = "the model, and a reference from `ortops dump`"
            raise InputError(f"isolating, stand-ins and a precision need {needs}")

    @property
    def folder(self) -> Path | None:
        return path_of(self.golden) if is_folder(self.golden) else None

    @cached_property
    def source(self) -> ModelSource | None:
        whole = self.model if self.folder else self.golden
        return None if whole is None else up_to_out_nodes(whole, self.further)

    @cached_property
    def options(self) -> Options:
        """Those of ATC's that the user has given."""
        return Options() if self.precision is None else options_of(self.precision)
