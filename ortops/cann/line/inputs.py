"""`--insert_op_conf` and `--input_fp16_nodes`: what a compiled model takes in the place of the model's inputs."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.line.aipp import Aipp
from ortops.cann.line.aipp_file import Settings, is_static, read_aipp
from ortops.cann.line.outputs import has_integer_type, output_types
from ortops.cann.line.table import NOT_SIMULATED, Further, entries, value_faults
from ortops.cann.options import Options
from ortops.cann.releases import span
from ortops.definition import Array
from ortops.errors import InputError, suggestion
from ortops.runtime.feeds import Input, declared_inputs

_OUTPUT_TYPES = ("FP32", "FP16", "UINT8", "INT8")


class ChipInputs:
    """The inputs as a chip takes them, and the way from those to the model's."""

    def __init__(
        self, further: Further, inputs: Mapping[str, Input], *, rounds_down: bool = False
    ) -> None:
        self._inputs, self.images = inputs, dict[str, Aipp]()
        self._halves = half_inputs(further)
        taken: set[str] = set()
        for name in self._halves:
            if not self._called(name, "--input_fp16_nodes").dtype.is_floating_point():
                raise InputError(f"--input_fp16_nodes names {inputs[name]}, expected floats")
        for block in _blocks(further):
            if (wanted := self._related(block)).name in (*taken, *self._halves):
                raise InputError(
                    f"the input '{wanted.name}' has AIPP, which excludes --input_fp16_nodes and a second AIPP"
                )
            taken.add(wanted.name)
            if is_static(block):
                self.images[wanted.name] = Aipp(block, wanted, rounds_down=rounds_down)

    def _called(self, name: str, option: str) -> Input:
        if name not in (names := [x.name for x in self._inputs.values() if x.required]):
            listed = f"{names}{suggestion(name, names)}"
            raise InputError(f"{option} names '{name}' (E10016), but the inputs are {listed}")
        return self._inputs[name]

    def _related(self, block: Settings) -> Input:
        if block.related_input_name:
            return self._called(block.related_input_name, "AIPP's related_input_name")
        required = [each for each in self._inputs.values() if each.required]
        if (rank := int(block.related_input_rank)) >= len(required):
            raise InputError(
                f"AIPP's related_input_rank is {rank}, expected less than {len(required)}"
            )
        return required[rank]

    @property
    def inputs(self) -> dict[str, Input]:
        halves = {
            name: self._inputs[name]._replace(dtype=DataType.FLOAT16) for name in self._halves
        }
        return {**self._inputs, **halves, **{name: x.image for name, x in self.images.items()}}

    def fed(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """What the model then gets."""
        result = {
            name: x.astype(self._inputs[name].dtype.numpy()) if name in self._halves else x
            for name, x in in_halves(self._halves, feeds).items()
        }
        return result | {
            name: x.applied(feeds[name]) for name, x in self.images.items() if name in feeds
        }


def in_halves(names: Collection[str], feeds: Mapping[str, Array]) -> dict[str, Array]:
    """The feeds, with float16 for those of these names."""
    with np.errstate(over="ignore"):
        return {
            name: np.asarray(x, np.float16) if name in names else x for name, x in feeds.items()
        }


def half_inputs(further: Further) -> list[str]:
    return entries(further.get("input_fp16_nodes", ""))


def has_dynamic_aipp(further: Further) -> bool:
    return not all(map(is_static, _blocks(further)))


def converts_colours(further: Further) -> bool:
    return any(is_static(block) and block.csc_switch for block in _blocks(further))


def _blocks(further: Further) -> list[Settings]:
    return read_aipp(Path(further["insert_op_conf"])) if "insert_op_conf" in further else []


def not_simulated(further: Further) -> list[str]:
    """The options that may change results, and are only passed on."""
    names = [name for name in further if name in NOT_SIMULATED]
    if has_dynamic_aipp(further):
        names.append("insert_op_conf")
    if has_integer_type(further):
        names.append("output_type")
    return [f"--{name}" for name in names]


def line_faults(options: Options, model: ir.Model) -> list[str]:
    """What ATC refuses of the options on the model's ends."""
    if not options.further:
        return []
    inputs = declared_inputs(model)
    for name in inputs.keys() & options.sizes.keys():
        inputs[name] = inputs[name]._replace(shape=list(options.sizes[name]))
    try:
        faults = [*value_faults(options.further), *_type_faults(options)]
        return [*faults, *_aipp_faults(options, ChipInputs(options.further, inputs))]
    except InputError as error:
        return [str(error)]


def _type_faults(options: Options) -> Iterator[str]:
    """Huawei's manual lists more types than the sources of these releases take."""
    for name in dict.fromkeys(output_types(options.further).values()):
        if name not in _OUTPUT_TYPES and options.releases[-1] in span("8.5"):
            yield f"--output_type has {name}, but from CANN 8.5 on ATC takes {', '.join(_OUTPUT_TYPES)} (E10001)"


def _aipp_faults(options: Options, inputs: ChipInputs) -> Iterator[str]:
    if "insert_op_conf" in options.further and options.dynamic_dims is not None:
        yield "AIPP excludes --dynamic_dims and the gears of --dim; use --dynamic_batch_size or --dynamic_image_size"
    for name, aipp in inputs.images.items():
        block, is_open = aipp.settings, not all(isinstance(x, int) for x in aipp.wanted.shape or ())
        if is_open and not options.gear_options:
            yield f"with AIPP, the input '{name}' needs fixed sizes or gears; give --input_shape"
        is_sized = block.crop or block.padding or block.src_image_size_h or block.src_image_size_w
        if is_sized and options.dynamic_image_size is not None:
            yield "with --dynamic_image_size, AIPP takes no crop, no padding and no src_image_size"
        is_odd = any(aipp.window(axis)[0] % 2 for axis in "hw")
        if aipp.is_planar and is_odd and options.chip.family != "950":
            yield f"on {options.chip.soc}, the crop of YUV420SP_U8 must start at even positions"
