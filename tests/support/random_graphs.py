"""Random valid graphs of standard operators.

A graph grows by steps that stock ONNX Runtime runs at several sizes, which also gives the true value
of every tensor.
"""

import itertools

import numpy as np

from tests.support.atc import unoptimised
from tests.support.routes import assert_same, parse

OPSETS = (11, 12, 13, 14, 16, 17, 18, 18, 19, 20, 21)
SIZES = [(2, 7, 8), (1, 12, 5), (3, 3, 9), (1, 2, 2)]
"""Of the axes n, h and w. A step must run at the first three, and the graph keeps the last if it can."""
END = 2**63 - 1
_MOST_ELEMENTS = 6000


def numbers(values, kind="int64", shape=None):
    values = np.ravel(values).tolist()
    dims = f"[{', '.join(map(str, [len(values)] if shape is None else shape))}]"
    return f"Constant <value = {kind}{dims * (dims != '[]')} {{{', '.join(map(str, values))}}}> ()"


class Step:
    """The text of a few nodes. Each method adds some, and gives the name of their result."""

    def __init__(self, graph, x):
        self.rng, self.opset, self.lines, self.names = graph.rng, graph.opset, [], graph.names
        self.x, self.other = x, graph.pick()
        self.shape, self.rank = graph.values[x][0].shape, graph.values[x][0].ndim
        self.spans = None
        """The least image that a window fits. ONNX Runtime takes smaller ones, which is invalid."""
        self.is_exact = x in graph.exact
        """Whether no rewrite can change its input by rounding, so that a tie stays a tie."""

    def add(self, text):
        name = next(self.names)
        self.lines.append(f"[{name}_node] {name} = {text}")
        return name

    def any(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def axis(self):
        return int(self.rng.integers(-self.rank, self.rank))

    def ints(self, *values):
        return self.add(numbers(values))

    def with_axes(self, op, x, axes, since, settings=""):
        if axes is None:
            return self.add(f"{op} {f'<{settings}>' if settings else ''} ({x})")
        if self.opset >= since:
            return self.add(f"{op} {f'<{settings}>' if settings else ''} ({x}, {self.ints(*axes)})")
        return self.add(f"{op} <{', '.join(filter(None, [f'axes = {axes}', settings]))}> ({x})")

    def extent(self, x=None, axis=None):
        """A vector of one number that is computed from a shape."""
        shape = self.add(f"Shape({x or self.x})")
        n = self.add(f"Gather({shape}, {self.ints(self.axis() if axis is None else axis)})")
        op = self.any("", "", "Add", "Sub", "Mul", "Div", "Mod")
        return self.add(f"{op}({n}, {self.ints(self.any(1, 2, 3))})") if op else n

    def vector(self, parts):
        names = [each if isinstance(each, str) else self.ints(each) for each in parts]
        return self.add(f"Concat <axis = 0> ({', '.join(names)})")

    def window(self, *, dilates):
        count = self.rank - 2
        kernel, strides = (
            [self.any(*each) for _ in range(count)] for each in ((1, 2, 3), (1, 1, 2, 3, 4))
        )
        settings = [f"kernel_shape = {kernel}", f"strides = {strides}"]
        self.spans = np.array(kernel)
        if pad := self.any("", "", "SAME_UPPER", "SAME_LOWER", "VALID"):
            self.spans = self.spans if pad == "VALID" else None
            # With a larger stride, ONNX Runtime leaves the standard.
            settings[1] = f"strides = {np.minimum(strides, np.add(kernel, 1)).tolist()}"
            return kernel, ", ".join([*settings, f'auto_pad = "{pad}"'])
        settings.append(f"pads = {(pads := [int(self.rng.integers(k)) for k in kernel * 2])}")
        if dilates and self.any(0, 0, 1):
            settings.append(f"dilations = {[2] * count}")
            self.spans = np.multiply(kernel, 2) - 1
        self.spans = self.spans - pads[:count] - pads[count:]
        return kernel, ", ".join(settings)


def elementwise(s):
    op = s.any(
        "Relu", "Neg", "Abs", "Tanh", "Sigmoid", "HardSwish", "Mish", "Gelu", "Selu <alpha = 1.5>"
    )
    s.is_exact &= op in ("Relu", "Neg", "Abs")
    return s.add(f"{op}({s.x})")


def binary(s):
    s.is_exact = False
    return s.add(f"{s.any('Add', 'Sub', 'Mul', 'Max')}({s.x}, {s.other})")


def softmax(s):
    s.is_exact = False
    return s.add(f"{s.any('Softmax', 'LogSoftmax')} <axis = {s.axis()}> ({s.x})")


def reduction(s):
    name = s.any(
        "Mean",
        "Mean",
        "Max",
        "Max",
        "Min",
        "Sum",
        "Prod",
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "SumSquare",
    )
    axes = s.any(None, [s.axis()], [s.axis()], sorted({s.axis() % s.rank for _ in range(2)}))
    x = s.add(f"Sigmoid({s.x})") if name in ("LogSum", "Prod") else s.x
    integers = s.is_exact and name in ("Max", "Min", "Sum", "Mean") and s.any(0, 0, 1)
    x = s.add(f"Cast <to = {s.any(6, 7)}> ({x})") if integers else x
    s.is_exact &= name in ("Max", "Min")
    y = s.with_axes(
        f"Reduce{name}",
        x,
        axes,
        13 if name == "Sum" else 18,
        s.any("", "keepdims = 0", "keepdims = 1"),
    )
    return s.add(f"Cast <to = 1> ({y})") if integers else y


def pool(s):
    op = s.any("MaxPool", "AveragePool", "LpPool")
    _, settings = s.window(dilates=s.opset >= {"MaxPool": 10, "LpPool": 18}.get(op, 19))
    if "auto_pad" not in settings and s.any(0, 1):
        settings += ", ceil_mode = 1"
    elif op == "AveragePool" and s.any(0, 1):
        settings += ", count_include_pad = 1"
    s.is_exact &= op == "MaxPool"
    return s.add(f"{op} <{settings}> ({s.x})")


def convolution(s):
    op, (kernel, settings) = s.any("Conv", "Conv", "ConvTranspose"), s.window(dilates=True)
    shape = [2, s.shape[1], *kernel] if op == "Conv" else [s.shape[1], 2, *kernel]
    weights = s.add(numbers(s.rng.integers(-4, 5, shape) / 8, "float", shape))
    if op == "ConvTranspose" and s.any(0, 1):
        settings = (
            f"kernel_shape = {kernel}, output_shape = {[n + s.any(-1, 0, 1) for n in s.shape[2:]]}"
        )
    s.is_exact = False
    return s.add(f"{op} <{settings}> ({s.x}, {weights})")


def resize(s):
    mode = s.any("nearest", "linear", "linear", "cubic")
    places = s.any(
        "half_pixel",
        "half_pixel",
        "pytorch_half_pixel",
        "asymmetric",
        "align_corners",
        "half_pixel_symmetric",
    )
    if places == "half_pixel_symmetric" and s.opset < 19:
        places = "half_pixel"
    rounding = s.any("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    settings = (
        f'mode = "{mode}", coordinate_transformation_mode = "{places}", nearest_mode = "{rounding}"'
    )
    empty = '""' if s.opset >= 13 else s.add(numbers([], "float"))
    s.is_exact &= mode == "nearest"
    if s.any(0, 1):
        scales = [1, 1, *(s.any(0.5, 0.6, 1, 1.5, 2, 2, 3) for _ in s.shape[2:])]
        return s.add(f"Resize <{settings}> ({s.x}, {empty}, {s.add(numbers(scales, 'float'))})")
    front = s.add(f"Slice({s.add(f'Shape({s.x})')}, {s.ints(0)}, {s.ints(2)})")
    sizes = [s.any(1, 4, 6) if s.any(0, 1) else s.extent(s.any(s.x, "x")) for _ in s.shape[2:]]
    return s.add(f"Resize <{settings}> ({s.x}, {empty}, {empty}, {s.vector([front, *sizes])})")


def reshape(s):
    parts = [
        s.any(0, 1, 2) if s.any(0, 1) else s.extent(s.any(s.x, s.other))
        for _ in range(s.any(1, 2, 3))
    ]
    parts.insert(s.rng.integers(len(parts) + 1), -1)
    return s.add(f"Reshape({s.x}, {s.vector(parts)})")


def slicing(s):
    start, end = (
        s.extent() if s.any(0, 0, 1) else s.ints(s.any(*each))
        for each in ((0, 1, -2), (END, -1, 3))
    )
    return s.add(f"Slice({s.x}, {start}, {end}, {s.ints(s.axis())}, {s.ints(s.any(1, 1, 2, -1))})")


def moving(s):
    axis = s.axis()
    match s.any(*range(8)):
        case 0:
            return s.add(f"Transpose <perm = {s.rng.permutation(s.rank).tolist()}> ({s.x})")
        case 1:
            return s.add(f"Concat <axis = {axis}> ({s.x}, {s.x})")
        case 2:
            return s.add(f"Flatten <axis = {axis}> ({s.x})")
        case 3:
            return s.with_axes(s.any("Squeeze", "Unsqueeze"), s.x, [axis], 13)
        case 4:
            pads = [0] * 2 * s.rank
            pads[axis] = s.any(1, 2) if s.any(0, 1) else s.extent()
            return s.add(f'Pad <mode = "{s.any("constant", "edge")}"> ({s.x}, {s.vector(pads)})')
        case 5:
            return s.add(f"Expand({s.x}, {s.vector([s.extent(), *[1] * s.rank])})")
        case 6:
            first, second = next(s.names), next(s.names)
            count = ", num_outputs = 2" if s.opset >= 18 else ""
            s.lines.append(
                f"[{first}_node] {first}, {second} = Split <axis = {axis}{count}> ({s.x})"
            )
            return s.any(first, second)
    return s.add(
        f"Gather <axis = {axis}> ({s.x}, {s.add(numbers([s.any(0, -1, -2)], shape=s.any([], [1])))})"
    )


def indexing(s):
    """Rows of indices: constant, or put together in the run as PyTorch does for `x[:, -1]`."""
    if s.any(0, 1):
        depth = s.any(1, min(2, s.rank))
        rows = s.add(numbers([s.any(0, -1, -2) for _ in range(depth)], shape=[1, depth]))
    else:
        count = s.add(f"Gather({s.add(f'Shape({s.x})')}, {s.add(numbers([0], shape=[]))})")
        ramp = s.add(
            f"Range({s.add(numbers([0], shape=[]))}, {count}, {s.add(numbers([1], shape=[]))})"
        )
        column = s.with_axes("Unsqueeze", ramp, [1], 13)
        last = s.add(f"Expand({s.ints(-1)}, {s.add(f'Shape({column})')})")
        rows = s.add(f"Concat <axis = 1> ({column}, {last})")
    picked = s.add(f"GatherND({s.x}, {rows})")
    if s.any(0, 1):
        return picked
    reduction = s.any("", "", '<reduction = "add">')
    s.is_exact &= not reduction
    return s.add(f"ScatterND {reduction} ({s.x}, {rows}, {s.add(f'Neg({picked})')})")


def searching(s):
    if not s.is_exact:
        return s.add(f"Identity({s.x})")
    last = f", select_last_index = {s.any(0, 1)}" if s.opset >= 12 else ""
    found = s.add(f"{s.any('ArgMax', 'ArgMin')} <axis = {s.axis()}{last}> ({s.x})")
    return s.add(f"Cast <to = 1> ({found})")


def branching(s):
    test = s.add(f"Greater({s.extent()}, {s.ints(s.any(2, 6))})")
    a, b = next(s.names), next(s.names)
    then, other = (
        f"[{a}_node] {a} = Concat <axis = {s.axis()}> ({s.x}, {s.x})",
        f"[{b}_node] {b} = Neg({s.x})",
    )
    return s.add(
        f"If({test}) <then_branch = t () => ({a}) {{ {then} }}, else_branch = e () => ({b}) {{ {other} }}>"
    )


STEPS = [elementwise, binary, softmax, *[reduction, pool, resize, reshape, moving] * 2]
STEPS += [convolution, slicing, indexing, searching, branching]


class Graph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset, self.lines = int(self.rng.choice(OPSETS)), []
        self.names = (f"v{index}" for index in itertools.count())
        self.values = {"x": [self.rng.normal(0, 2, (n, 2, h, w)).astype("f") for n, h, w in SIZES]}
        """Each tensor at each size at which the graph runs."""
        self.results, self.exact, wanted = ["x"], {"x"}, self.rng.integers(5, 31)
        while len(self.lines) < wanted:
            self._grow()
        read = "".join(line.partition("=")[2] for line in self.lines).replace(",", ")")
        self.outputs = [name for name in self.results[1:] if f"{name})" not in read]

    def pick(self):
        tensors = [name for name in self.results if self.values[name][0].ndim]
        return tensors[-1 if self.rng.integers(2) else self.rng.integers(len(tensors))]

    def _grow(self):
        step, grow = Step(self, self.pick()), STEPS[self.rng.integers(len(STEPS))]
        if step.rank < 3 and grow in (pool, convolution, resize):
            return
        result = grow(step)
        if len(self.lines) + len(step.lines) <= 30 and (values := self._tried(step, result)):
            count = len(values[result])
            self.values = {name: arrays[:count] for name, arrays in self.values.items()} | values
            self.lines += step.lines
            self.results.append(result)
            self.exact.update([result] if step.is_exact else [])

    def _tried(self, step, result):
        """The step's tensors, if it is valid and tame."""
        inputs = {name: self.values[name] for name in (step.x, step.other, "x")}
        made = [
            name for line in step.lines for name in line.split("] ")[1].split(" =")[0].split(", ")
        ]
        declared = ", ".join(
            f"float[{','.join('?' * x[0].ndim)}] {name}" for name, x in inputs.items()
        )
        text = f"g ({declared}) => ({', '.join(made)}) {{ {' '.join(step.lines)} }}"
        runs, session = [], None
        for index in range(len(self.values["x"])):
            try:
                session = session or unoptimised(parse(text, self.opset, ""))
                results = session.run(None, {name: x[index] for name, x in inputs.items()})
            except Exception:
                break
            found = dict(zip(made, results, strict=True))
            y = found[result]
            if step.spans is not None and (inputs[step.x][index].shape[2:] < step.spans).any():
                break
            if not (0 < y.size <= _MOST_ELEMENTS and y.ndim <= 5 and np.abs(y).max() < 300):
                break
            runs.append(found)
        return {name: [run[name] for run in runs] for name in made} if len(runs) >= 3 else None

    def model(self, shape="n, 2, h, w"):
        text = f"g (float[{shape}] x) => ({', '.join(self.outputs)}) {{ {' '.join(self.lines)} }}"
        return parse(text, self.opset, "")

    def runs(self):
        """ONNX Runtime may refuse the whole for a shape that onnx infers wrongly."""
        try:
            self.assert_results(self.model())
        except Exception:
            return False
        return True

    def assert_results(self, model, sizes=slice(None)):
        session = unoptimised(model)
        for index in range(len(self.values["x"]))[sizes]:
            found = session.run(None, {"x": self.values["x"][index]})
            assert_same(found, [self.values[name][index] for name in self.outputs], 5e-4)
