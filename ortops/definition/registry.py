"""The table of operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

from ortops.definition.attributes import attributes_of
from ortops.definition.base import Operator
from ortops.definition.standard import standard_schema
from ortops.errors import DefinitionError, OrtOpsError

Definition = TypeVar("Definition", bound=type[Operator])

# Huawei's tools and the scripts around them move operators freely between these domains.
DIALECT_DOMAINS = ("", "ai.onnx", "npu", "mmdeploy")

_definitions: dict[tuple[str, str], type[Operator]] = {}
REFUSED: dict[str, str] = {}


@dataclass_transform(kw_only_default=True, frozen_default=True)
def operator(domain: str = "", also: Sequence[str] = ()) -> Callable[[Definition], Definition]:
    """Define an operator under its class name, and under the spellings in `also`."""

    def register(definition: Definition) -> Definition:
        dataclass(frozen=True, kw_only=True)(definition)
        attributes_of(definition)
        _check(definition, domain, (definition.__name__, *also))
        others = DIALECT_DOMAINS if domain in DIALECT_DOMAINS else ()
        definition.name = definition.__name__
        definition.domains = tuple(dict.fromkeys((domain, *others)))
        if definition.is_built_in() and not definition.confidence:
            definition.confidence = "certain"
        for name in (definition.name, *also):
            _definitions.update({(each, name): definition for each in definition.domains})
        return definition

    return register


def _check(definition: type[Operator], domain: str, names: Sequence[str]) -> None:
    if not issubclass(definition, Operator):
        raise OrtOpsError(f"{names[0]} must subclass Formula or Operator")
    try:
        definition.validate_definition()
    except DefinitionError as error:
        raise OrtOpsError(f"{names[0]}: {error}") from error
    if definition.__module__.startswith("ortops.ops."):
        return
    # Defining one's own operator again, as in a notebook, is fine.
    for name in names:
        earlier = lookup(domain, name)
        standard = domain in DIALECT_DOMAINS and standard_schema(name, 2**31)
        if standard or (earlier and earlier.__module__ != definition.__module__):
            raise OrtOpsError(
                f"{name} already exists in domain '{domain}'; choose a domain of your own"
            )


def refuse(op_type: str, reason: str) -> None:
    """Name a dialect operator that the sources do not define well enough to compute."""
    REFUSED[op_type] = reason


def lookup(domain: str, op_type: str) -> type[Operator] | None:
    return _definitions.get((domain, op_type))


def size() -> int:
    """Grows with each operator that is defined."""
    return len(_definitions)


def definitions() -> list[type[Operator]]:
    return sorted(set(_definitions.values()), key=lambda definition: definition.name)


def spellings(definition: type[Operator] | None = None) -> list[str]:
    """The node types that stand for one operator, or for any."""
    return list(
        dict.fromkeys(
            name for (_, name), each in _definitions.items() if definition in (None, each)
        )
    )
