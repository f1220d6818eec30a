"""A tensor that has changed between the node that wrote it and one that read it."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ortops.analysis.accuracy.metrics import Distance, is_text
from ortops.analysis.compare.local_error import is_copy
from ortops.analysis.compare.recorded import Recorded
from ortops.analysis.compare.reference import in_shape_of
from ortops.chip.dump.contents import DumpTensor
from ortops.errors import InputError
from ortops.model.graph import label


@np.errstate(all="ignore")
def changed_source(recorded: Recorded, name: str, inputs: Sequence[DumpTensor]) -> str | None:
    """The tensor in whose place one of the dumped `inputs` of a wrong node explains its result.

    A chip's node may have its inputs in another order, so each is tried for each. What other nodes
    of the group read is not tried, since one of those may have run apart, and be the wrong one.
    """
    rerunner, group = recorded.rerunner, recorded.rerunner.group(name, recorded)
    written = {rerunner.names[x]: recorded.read(rerunner.names[x]) for x in group.sources}
    readers = {group.nodes[-1], *(x for x in group.nodes if label(x) == inputs[0].node)}
    direct = [rerunner.names[x] for x in group.sources if not readers.isdisjoint(x.consumers())]
    if name not in recorded or is_text(found := recorded.read(name)):
        return None

    def error(sources: dict[str, Any]) -> float:
        exact = rerunner.run(group, (written | sources).__getitem__)
        return Distance().add(exact, found) if exact.shape == found.shape else np.inf

    for tensor, source in itertools.product(inputs, direct):
        with suppress(InputError):
            read = in_shape_of(tensor, like := written[source])
            known = (x for x in (found, *written.values()) if np.shape(x) == read.shape)
            if is_text(read) or any(is_copy(x, read) for x in known):
                continue
            if error({source: read.astype(like.dtype)}) < min(error({}) / 10, 0.01):
                return source
    return None
