"""The formula of each operator."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ortops.definition.builder import Builder
from ortops.definition.value import Value
from ortops.lowering.opsets.call import Call

Results = Value | Sequence[Value | None] | None
Formula = Callable[[Builder, Call], Results]
FORMULAS: dict[str, Formula] = {}
Function = TypeVar("Function", bound=Formula)


def formula(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FORMULAS.update(dict.fromkeys(names.split(), function))
        return function

    return register
