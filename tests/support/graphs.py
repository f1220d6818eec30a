"""Random graphs of dialect and standard operators on a 3-D input."""

import numpy as np

from tests.support.routes import parse


def _ints(*numbers):
    return f"Constant <value = int64[{len(numbers)}] {{{', '.join(map(str, numbers))}}}> ()"


def _step(rng, x, other, y):
    """The text of nodes that make a 3-D `y` from `x`, and maybe from `other`."""
    axis, count = int(rng.integers(0, 3)), int(rng.integers(2, 4))
    pieces = ", ".join([f"{y}_{i}" for i in range(count - 1)] + [y])
    a, b = (int(each) for each in rng.integers(-4, 5, 2))
    offsets, sizes = [0, 0, 0], [-1, -1, -1]
    offsets[axis], sizes[axis] = a, int(rng.choice([-1, -1, 1, 2]))
    kernel, stride, pad = int(rng.integers(2, 4)), int(rng.integers(1, 4)), int(rng.integers(0, 2))
    window = f"kernel_shape = [{kernel}], strides = [{stride}], pads = [{pad}, {pad}]"
    end, step = rng.choice([b, 2**63 - 1, -(2**63)]), rng.choice([1, 1, 2, -1, -2])
    scale = rng.choice([0.5, 0.6, 1.3, 2.0])
    steps = [
        f"{y} = PhonyConcat <concat_dim = [{axis}]> ({', '.join([x] * count)})",
        f"{y} = PhonyConcat <concat_dim = [{axis}]> ({x}, {other})",
        f"{pieces} = PhonySplit <split_dim = [{axis}]> ({x})",
        f"{y}a = {_ints(axis)} {pieces} = ortops.Split <num_split = {count}> ({y}a, {x})",
        f"{pieces} = ortops.Split <num_split = {count}> (axis, {x})",
        f"{y} = ortops.Slice <offsets = {offsets}, size = {sizes}> ({x})",
        f"{y} = RandomUniformLike({x})",
        f"{y}s = Shape <start = 2> ({x}) {y}o = {_ints(1)} {y}i = Add({y}s, {y}o) {y}b = {_ints(2)}"
        f" {y} = Col2Im({x}, {y}i, {y}b)",
        f"{y} = Add({x}, {other})",
        f"{y} = Concat <axis = {axis}> ({x}, {other})",
        f"{y} = Transpose <perm = {rng.permutation(3).tolist()}> ({x})",
        f"{y}t = Transpose <perm = [0, 2, 1]> ({other}) {y} = MatMul({x}, {y}t)",
        f"{pieces} = Split <axis = {axis}, num_outputs = {count}> ({x})",
        f"{y}s = {_ints(a)} {y}e = {_ints(end)} {y}a = {_ints(axis)} {y}p = {_ints(step)}"
        f" {y} = Slice({x}, {y}s, {y}e, {y}a, {y}p)",
        f"{y}s = {_ints(0)} {y}e = Shape <start = 2> ({other}) {y}a = {_ints(axis)}"
        f" {y} = Slice({x}, {y}s, {y}e, {y}a)",
        f"{y}s = {_ints(0, -1, count)} {y} = Reshape({x}, {y}s)",
        f"{y}p = {_ints(0, 0, abs(a), 0, abs(b), 0)} {y} = Pad({x}, {y}p)",
        f"{y}r = {_ints(1, count, 1)} {y} = Tile({x}, {y}r)",
        f"{y} = MaxPool <{window}, ceil_mode = {int(rng.integers(0, 2))}> ({x})",
        f"{y}a = {_ints(1)} {y}m = ReduceMax({x}, {y}a) {y}k = {_ints(2, 1, kernel)}"
        f" {y}w = ConstantOfShape({y}k) {y} = Conv <{window}> ({y}m, {y}w)",
        f"{y}s = Constant <value = float[3] {{1, 1, {scale}}}> () {y} = Resize({x}, , {y}s)",
        f"{y}r = Relu({x}) {y}n = NonZero({y}r) {y}f = Cast <to = 1> ({y}n) {y}a = {_ints(0)}"
        f" {y} = Unsqueeze({y}f, {y}a)",
        f"{y}k = {_ints(2)} {y}, {y}i = TopK <axis = {axis}> ({x}, {y}k)",
        f"{y}f = Flatten <axis = {axis}> ({x}) {y}a = {_ints(1)} {y} = Unsqueeze({y}f, {y}a)",
        f"{y} = If (flag) <then_branch = t () => ({y}t) {{ {y}t = PhonyConcat({x}, {x}) }},"
        f" else_branch = e () => ({y}e) {{ {y}e = Identity({other}) }}>",
    ]
    return steps[rng.integers(len(steps))]


def random_graph(seed):
    """A model whose outputs are its values v1, v2 and so on."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 6))
    body = [
        _step(rng, f"v{i}", f"v{rng.integers(max(i - 1, 0), i + 1)}", f"v{i + 1}")
        for i in range(count)
    ]
    outputs = ", ".join(f"v{i + 1}" for i in range(count))
    return parse(
        f"g (float[a, b, c] v0, int64 axis, bool flag) => ({outputs}) {{ {' '.join(body)} }}"
    )
