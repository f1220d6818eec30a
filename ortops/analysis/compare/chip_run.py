"""Which of a dump's inferences to compare, and which inputs the chip had in it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ortops.analysis.compare.local_error import is_copy
from ortops.analysis.compare.reference import Reference, in_shape_of, recorded_inputs
from ortops.analysis.tensor_keys import results_by_key
from ortops.chip.dump.choice import Choice, choose
from ortops.chip.dump.contents import DumpTensor, FileError
from ortops.chip.dump.files import read_files
from ortops.chip.dump.folders import DumpRun, find_runs
from ortops.chip.dump.manifest import MANIFEST
from ortops.chip.dump.matching import INPUT, match
from ortops.chip.om.compiled import CompiledModel
from ortops.definition import Array
from ortops.errors import InputError
from ortops.runtime.feeds import Input
from ortops.runtime.stepping.executor import Executor


def chosen_run(
    other: Path, golden: Path | None, reference: Reference, compiled: CompiledModel | None
) -> Choice:
    pair = partial(match, reference.names, compiled=compiled)

    def has_our_inputs(run: DumpRun) -> bool:
        data = read_files(each for each in run.files if each[1].startswith("Data."))
        choice = Choice(run.path, data, pair(data.tensors), "")
        return all(had_input(name, read(), choice) for name, read in reference.inputs.items())

    def is_apart(run: DumpRun) -> bool:
        is_golden = golden is not None and run.path.resolve() == golden.resolve()
        return run.path != other and (is_golden or run.path.name == "input")

    runs = [
        run
        for run in find_runs(other, is_tensor=reference.names.has_file_stem())
        if not is_apart(run)
    ]
    choice = choose(other, runs, pair, has_our_inputs)
    faults = [each for each in choice.contents.unread if each.file in (other, other / MANIFEST)]
    if faults and not choice.contents.tensors:
        raise faults[0]
    return choice


def had_input(name: str, given: Array, choice: Choice) -> bool:
    """Whether the chip had this input, unless the dump shows otherwise."""
    if tensors := choice.matching.outputs.get((name, INPUT)):
        with suppress(FileError):
            return is_copy(given, in_shape_of(tensors[0], given))
        return False
    return True


def dropped_images(name: str, choice: Choice) -> list[DumpTensor]:
    """Takes an input's images out of the dump. Only what AIPP has made of them stays, to be compared."""
    copies = choice.matching.outputs.pop((name, INPUT), [])
    images = [each for each in copies if each.stored.dtype == np.uint8]
    if others := [each for each in copies if each not in images]:
        choice.matching.outputs[name, INPUT] = others
    return images


def are_this_image(files: list[DumpTensor], image: Array) -> bool:
    return all(np.array_equal(each.array.ravel(), image.ravel()) for each in files)


def unexpected_images(feeds: Mapping[str, Array], choice: Choice) -> Iterator[str]:
    """The float inputs for which the dump holds bytes, as it does if the chip has AIPP."""
    for name in (name for name, x in feeds.items() if np.asarray(x).dtype.kind == "f"):
        with suppress(FileError):
            copies = choice.matching.outputs.get((name, INPUT), ())
            if np.uint8 in [each.stored.dtype for each in copies if not each.is_plain_bytes]:
                yield name


def chip_feeds(
    executor: Executor, declared: Mapping[str, Input], reference: Reference, choice: Choice
) -> dict[str, Array]:
    """The inputs as the chip takes them."""
    if strangers := reference.stored.keys() - results_by_key(executor.model.graph).keys():
        node, place = min(strangers)
        raise InputError(f"the model is not the dumped one: it lacks output {place} of '{node}'")
    feeds = {name: read() for name, read in reference.inputs.items()}
    if reference.stored:  # A file holds bfloat16 as float32.
        for x in (x for x in declared.values() if x.name in feeds):
            if feeds[x.name].dtype == np.uint8 and x.dtype.is_floating_point():
                raise InputError(f"the dumped '{x.name}' is an image; give its --insert_op_conf")
        feeds |= {
            n: feeds[n].astype(x.dtype.numpy())
            for n, x in declared.items()
            if n in feeds and not x.is_image
        }
    lacking = {name: x for name, x in declared.items() if x.required and name not in feeds}
    feeds |= recorded_inputs(lacking, choice.matching)
    if name := next((each for each in lacking if each not in feeds), None):
        unread = choice.contents.unread
        why = f"; {len(unread)} files were not read, such as {unread[0]}" if unread else ""
        raise InputError(
            f"{choice.path}: no Data node holds the input '{name}'; give it with --input{why}"
        )
    return feeds
