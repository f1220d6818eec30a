"""Rules on how a model is stored. Loading and saving it fixes most of them."""

import itertools
import re
from collections.abc import Callable, Iterator

import onnx
import onnx_ir as ir

from ortops.cann.context import LoadedFile, RuleContext
from ortops.cann.node import RuleNode
from ortops.cann.plugins import is_parsed
from ortops.cann.releases import span
from ortops.cann.rule import PARSER, file_rule, model_rule
from ortops.cann.rules.dialect import to_default_domain
from ortops.cann.slips import newer_nodes, sums_of_bools
from ortops.definition.builder import Fragment
from ortops.definition.nesting import all_nodes, graphs_in
from ortops.model.graph import label
from ortops.model.io.sparse import bodies, sparse_initializers
from ortops.model.metadata import file_imports
from ortops.model.splice import Names
from ortops.model.tensors import stored_tensors, tensors_of
from ortops.rewrite.patterns import NO_CHANGE, Diagnostic, Edit, Unfixable
from ortops.rewrite.rewriter import Rewriter

MAX_FILE_BYTES = 2**31 - 1
_INITIALIZER = re.compile(r"(.*)_Initializer_\d+")
_EXTERNAL = "`ge`, `onnx_file_constant_parser.cc`"


def _nodes(file: LoadedFile, chosen: Callable[[onnx.NodeProto], bool]) -> Iterator[ir.Node]:
    """For each chosen node of the file, a stand-in that a finding can name."""
    for body in file.bodies:
        for place, node in enumerate(body.node):
            if chosen(node):
                name = node.name or f"{node.op_type}_{place}"
                yield ir.Node(node.domain, node.op_type, [], name=name)


@file_rule("local-function", "refused", fix="inlines it", source="`ge`, `ge_onnx.proto`")
def _functions(file: LoadedFile) -> Iterator[Diagnostic]:
    """A node calls a local function. ATC does not read functions, so the call has no plugin."""
    defined = {(each.domain, each.name) for each in file.proto.functions}
    if not defined:
        return
    for node in _nodes(file, lambda each: (each.domain, each.op_type) in defined):
        if not is_parsed(node.domain, node.op_type, file_imports(file.model)):
            yield Diagnostic(
                "it calls a local function, and ATC reads none (E13010)", NO_CHANGE, node
            )


@file_rule("newer-node", "refused", fix="corrects the model's opset", source="the ONNX standard")
def _newer(file: LoadedFile) -> Iterator[Diagnostic]:
    """A node is spelt for a later opset than the model imports, as when only that number was edited."""
    for node, version in newer_nodes(file.model).items():
        what = (
            f"it is spelt for opset {version}, but the model imports {file.model.opset_imports['']}"
        )
        yield Diagnostic(what, NO_CHANGE, node)


@file_rule("sum-of-bools", "refused", fix="casts them to integers", source="the ONNX standard")
def _sum_of_bools(file: LoadedFile) -> Iterator[Diagnostic]:
    """A CumSum reads bools, which is how PyTorch has exported `mask.cumsum()`."""
    for node in sums_of_bools(file.model):
        yield Diagnostic("its input is bool, which CumSum does not take", NO_CHANGE, node)


@file_rule("missing-import", "refused", fix="adds the import")
def _imports(file: LoadedFile) -> Iterator[Diagnostic]:
    """The model has no opset import for a node's domain. Up to 9.1, an empty one is not `ai.onnx`."""
    imported = {each.domain for each in file.proto.opset_import}
    if "" in imported and "ai.onnx" not in imported:
        for node in _nodes(file, lambda x: x.domain == "ai.onnx" and x.op_type != "Constant"):
            what = "its domain is spelt 'ai.onnx', but that of the import is empty"
            yield Diagnostic(what, NO_CHANGE, node, releases=span(last="9.1"))
    imports = file_imports(file.model)
    for node in all_nodes(file.model.graph):
        if node.domain not in imports:
            what = f"the model has no opset import for domain '{node.domain or 'ai.onnx'}'"
            added = node.domain in file.model.opset_imports
            yield Diagnostic(what, NO_CHANGE if added else Unfixable("add the import"), node)


@model_rule(
    "second-import",
    "refused",
    fix="drops the import, and moves its nodes to the default domain or lowers them",
    source=f"{PARSER} at v8.5.0, v9.0.0 and v9.1.0",
    releases=span(last="9.1"),
)
def second_import(context: RuleContext) -> Iterator[Diagnostic]:
    """The model imports a second domain, used or not, as the exports of tf2onnx and torch_npu do.
    The parser then refuses each node whose domain is empty.
    """
    imports = context.model.opset_imports
    refusal = "the parser takes one opset import, but the model has '{}' too (E16005)"
    for domain in sorted(imports.keys() - {"", *(node.domain for node in context.nodes)}):
        yield Diagnostic(
            f"{refusal.format(domain)}, which no node uses", Edit(_drop_import, domain)
        )
    if not any(map(needs_only_import, context.nodes)):
        return
    for node in context.nodes:
        # A node that has no plugin where it is has a finding of its own.
        if node.domain and is_parsed(node.domain, node.op_type, imports):
            fix = to_default_domain(RuleNode(node, context))
            yield Diagnostic(refusal.format(node.domain), fix, node)


def _drop_import(rewriter: Rewriter, domain: str) -> None:
    """Removes a domain from the model's imports."""
    del rewriter.model.opset_imports[domain]


def needs_only_import(node: ir.Node | onnx.NodeProto) -> bool:
    """Whether the parser takes the node's domain from the model's import, which must be the only one."""
    return not node.domain and node.op_type != "Constant"


def has_second_import(proto: onnx.ModelProto) -> bool:
    """Whether the file itself is refused. Loading adds imports, and empties the domain "ai.onnx"."""
    nodes = (node for body in bodies(proto) for node in body.node)
    domains = {each.domain or "ai.onnx" for each in proto.opset_import}
    return len(domains) > 1 and any(map(needs_only_import, nodes))


@file_rule("duplicate-name", "refused", fix="renames the node")
def _duplicate_names(file: LoadedFile) -> Iterator[Diagnostic]:
    """Two nodes of a graph have one name. Inputs and initializers count as nodes, and so do the
    names that ATC makes up for unnamed ones.
    """
    unnamed, graphs = itertools.count(), [file.proto.graph]
    for graph in graphs:
        stored = [tensor.name for tensor in graph.initializer]
        taken = {value.name for value in graph.input}.difference(stored)
        taken.update(f"{name}_Initializer_{k}" for k, name in enumerate(stored))
        for node in graph.node:
            if (name := node.name or f"{node.op_type}_{next(unnamed)}") in taken:
                what = f"another node, an input or an initializer is called '{name}' too (E13009)"
                yield Diagnostic(what, NO_CHANGE, ir.Node(node.domain, node.op_type, [], name=name))
            taken.add(name)
            graphs += [each.g for each in node.attribute if each.HasField("g")]


@model_rule("unnamed-node", "tidy", fix="names the node")
def _unnamed(context: RuleContext) -> Iterator[Diagnostic]:
    """A node has no name of its own. ATC's options and dumps refer to nodes by name."""
    nodes, graphs = context.nodes, graphs_in(context.graph)
    inputs = {value.name for graph in graphs for value in graph.inputs}
    stored = {name for graph in graphs for name in graph.initializers}
    names, seen = Names([*inputs, *(node.name for node in nodes)]), set(inputs)
    for node in nodes:
        # The parser numbers initializers by their place, which saving may change.
        like_stored = (match := _INITIALIZER.fullmatch(label(node))) and match[1] in stored
        if not node.name or node.name in seen or like_stored:
            name = names.fresh(f"{label(node)}_node" if like_stored else label(node))
            what = f"'{label(node)}' is no name of its own, unlike '{name}'"
            yield Diagnostic(what, Edit(_rename, node, name))
        seen.add(node.name)


def _rename(_: Rewriter, node: ir.Node, name: str) -> None:
    """Gives a node another name."""
    node.name = name


@file_rule(
    "file-size", "refused", fix="writes external data", source="`ge`, `acl_graph_parser_util.cc`"
)
def _size(file: LoadedFile) -> Iterator[Diagnostic]:
    """The file has 2 GB or more, not counting external data."""
    tensors = (tensor for tensor, _ in stored_tensors(file.model) if tensor.dtype)
    size = sum(each.nbytes for each in tensors if not isinstance(each, ir.ExternalTensor))
    if size > MAX_FILE_BYTES:
        yield Diagnostic(
            f"the file holds {size} bytes of weights; ATC reads {MAX_FILE_BYTES}", NO_CHANGE
        )


@file_rule("sparse-tensor", "misread", fix="makes it dense")
def _sparse(file: LoadedFile) -> Iterator[Diagnostic]:
    """ATC never reads a sparse initializer, and reads a sparse Constant as empty."""
    for body in file.bodies:
        for tensor in sparse_initializers(body):
            name = tensor.values.name
            yield Diagnostic(
                f"the readers of the sparse initializer '{name}' stay unconnected", NO_CHANGE
            )
    for node in _nodes(file, _is_sparse_constant):
        yield Diagnostic("sparse_value becomes an empty tensor", NO_CHANGE, node)


def _is_sparse_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and any(a.name == "sparse_value" for a in node.attribute)


@file_rule("external-data-key", "refused", fix="drops the key", source=_EXTERNAL)
def _external_keys(file: LoadedFile) -> Iterator[Diagnostic]:
    """External data has a key such as `checksum`, which ATC parses as the length."""
    for body in file.bodies:
        tensors = [each.t for node in body.node for each in node.attribute if each.HasField("t")]
        for tensor in (*tensors, *(body.initializer if isinstance(body, onnx.GraphProto) else ())):
            for entry in tensor.external_data:
                if entry.key not in ("location", "offset", "length"):
                    yield Diagnostic(
                        f"the {entry.key} of '{tensor.name}' is parsed as its length", NO_CHANGE
                    )


@model_rule(
    "external-data-in-subgraph", "refused", fix="moves it to the main graph", source=_EXTERNAL
)
def _nested_external_data(context: RuleContext) -> Iterator[Diagnostic]:
    """A subgraph has external data. ATC looks for that in the current folder, not the model's."""
    for body in graphs_in(context.graph)[1:]:
        if not any(isinstance(tensor, ir.ExternalTensor) for tensor, _ in tensors_of(body)):
            continue
        constants = [y for node in body if node.op_type == "Constant" for y in node.outputs]
        for value in (*body.initializers.values(), *constants):
            found = context.tensor(value)
            if found and isinstance(tensor := found.constant, ir.ExternalTensor):
                what = f"the data of '{value.name}' is not looked for beside the model"
                yield Diagnostic(what, Edit(_hoist, body, value, tensor), value.producer())


def _hoist(rewriter: Rewriter, body: ir.Graph, value: ir.Value, tensor: ir.ExternalTensor) -> None:
    """Moves a constant to the main graph. An Identity takes its place, so that the body can hand it on."""
    name = value.name or ""
    outer = ir.Value(name=rewriter.value_names.fresh(name), const_value=tensor)
    rewriter.model.graph.register_initializer(outer)
    copy = ir.node("Identity", [outer])
    if (constant := value.producer()) is not None:
        rewriter.replace(constant, Fragment([], [copy], copy.outputs))
        return
    rewriter.name(name, [copy])
    copy.outputs[0].type = value.type
    value.replace_all_uses_with(copy.outputs[0], replace_graph_outputs=True)
    del body.initializers[name]
    copy.outputs[0].name = name
    if len(body):
        body.insert_before(body[0], copy)
    else:
        body.append(copy)
