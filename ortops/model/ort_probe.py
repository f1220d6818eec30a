"""What the installed ONNX Runtime takes."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir
import onnxruntime
from onnxruntime import SessionOptions

from ortops.definition.registry import DIALECT_DOMAINS, lookup, spellings, why_closed
from ortops.definition.schemas import standard_schema
from ortops.errors import InputError, NodeError, suggestion
from ortops.model.graph import every_node, label, opset_of
from ortops.private import kernel_definitions
from ortops.stock import StockSession
from ortops.versions import LEAST_IR_VERSION_RUN


def trivial_model(opset: int, ir_version: int = 8) -> bytes:
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
    graph = "g (float x) => (float y) { y = Neg(x) }"
    return onnx.parser.parse_model(header + graph).SerializeToString()


def small_model(
    graph: onnx.GraphProto, imports: Mapping[str, int], **fields: Any
) -> onnx.ModelProto:
    """A model of a few nodes, for a session or a shape rule."""
    listed = [onnx.helper.make_opsetid(*each) for each in imports.items()]
    return onnx.helper.make_model(graph, opset_imports=listed, **{"ir_version": 10, **fields})


def quiet_options(
    threads: int = 1, *, optimised: bool = False, base: SessionOptions | None = None
) -> SessionOptions:
    """Options for one of many sessions. Unless `threads` is 1, each starts a pool of its own."""
    options = base or SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.enable_cpu_mem_arena = options.enable_profiling = False
    options.optimized_model_filepath = ""
    if not optimised:  # No node may change what its neighbours compute.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if base is None:  # Its threads must not spin while the next session runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def probing_session(
    model: bytes, base: SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    """A session that is quick to open, to learn what ONNX Runtime makes of a model."""
    options = quiet_options(base=base)
    return StockSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)


def load_error(model: bytes) -> str:
    """Why ONNX Runtime does not load a model. Empty if it does."""
    try:
        probing_session(model)
    except Exception as error:
        return str(error).strip()
    return ""


def has_kernel(
    domain: str, op_type: str, opset: int, types: Mapping[str, str] | None = None
) -> bool:
    """Whether ONNX Runtime computes the operator itself. `types` binds its type variables."""
    schema = standard_schema(op_type, opset, domain)
    for (first, last), taken in _kernels().get((domain, op_type), ()):
        # A kernel with an open end serves only until the standard changes the operator.
        outdated = schema and last == 2**31 - 1 and first < schema.since_version
        fits = all(each in taken.get(name, [each]) for name, each in (types or {}).items())
        if first <= opset <= last and fits and not outdated:
            return True
    return False


@functools.cache
def _kernels() -> dict[tuple[str, str], list[tuple[tuple[int, int], dict[str, list[str]]]]]:
    table = defaultdict(list)
    for domain, op_type, opsets, types in kernel_definitions():
        table[domain, op_type].append((opsets, types))
    return dict(table)


@functools.cache
def newest_opset() -> int:
    return next(
        n for n in range(onnx.defs.onnx_opset_version(), 0, -1) if not load_error(trivial_model(n))
    )


@functools.cache
def runnable_ir_version(version: int) -> int:
    """The nearest IR version that ONNX Runtime takes. onnx stamps its newest on every model."""
    if LEAST_IR_VERSION_RUN < version <= onnx.IR_VERSION and load_error(trivial_model(13, version)):
        return runnable_ir_version(version - 1)
    return version


def require_runnable_opset(opset: int) -> None:
    if opset < 1:
        raise InputError(f"the model imports opset {opset}, expected 1 or more")
    if opset > newest_opset():
        raise InputError(
            f"the model imports opset {opset}, but ONNX Runtime {onnxruntime.__version__} runs "
            f"none after {newest_opset()}. onnx.helper.make_model stamps the newest opset unless "
            f"given `opset_imports`; `ortops lower --opset {newest_opset()}` converts the model"
        )


def unknown_operators(model: ir.Model) -> dict[ir.Node, NodeError]:
    """The nodes that claim a standard or dialect domain, but are of neither."""
    opset, nodes = model.opset_imports[""], every_node(model)
    unknown = {
        (node.domain, name)
        for (_, name), node in {(each.domain, each.op_type): each for each in nodes}.items()
        if node.domain in (*DIALECT_DOMAINS, "ortops")
        and not lookup(node.domain, name)
        and not standard_schema(name, opset_of(node, opset), node.domain)
        and not has_kernel(node.domain, name, opset)
    }
    return {
        node: NodeError(label(node), node.op_type, _unknown(node.domain, node.op_type, opset))
        for node in (nodes if unknown else ())
        if (node.domain, node.op_type) in unknown and node.op_identifier() not in model.functions
    }


@functools.cache
def _unknown(domain: str, op_type: str, opset: int) -> str:
    if closed := why_closed(op_type):
        return closed
    later = range(opset + 1, onnx.defs.onnx_opset_version() + 1)
    if since := next((each for each in later if standard_schema(op_type, each, domain)), None):
        return f"the model imports opset {opset}, but {op_type} came with opset {since}"
    names = [*spellings(), *(each.name for each in onnx.defs.get_all_schemas() if not each.domain)]
    hint = "; that name belongs to another domain" if op_type in names else ""
    return f"unknown operator in domain '{domain}'{hint or suggestion(op_type, names)}"
