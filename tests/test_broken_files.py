"""Model files that are damaged or something else, and writes that fail."""

import errno
import os

import numpy as np
import onnx
import pytest

import ortops
from tests.support.command import ortops_command
from tests.support.routes import ROOT, parse

TEXT = (ROOT / "graphs/example.onnxtxt").read_text()
BINARY = onnx.parser.parse_model(TEXT).SerializeToString()
WEIGHTS = np.arange(1024, dtype=np.float32)


def nodes(text):
    return parse(f"g (float[2] x) => (y) {{ {text} }}").SerializeToString()


def stored_in(location):
    model = parse("g () => (y) { y = PhonyConcat <concat_dim = [0], N = [2]> (w, w) }")
    w = model.graph.initializer.add(name="w", data_type=1, dims=[1024], data_location=1)
    w.external_data.add(key="location", value=location)
    return model.SerializeToString()


def stored_with_type(code):
    model = onnx.load_from_string(nodes("y = Add(x, w)"))
    model.graph.initializer.add(name="w", dims=[1], data_type=code)
    return model.SerializeToString()


def untyped_attribute():
    model = onnx.ModelProto.FromString(nodes("y = Neg(x)"))
    model.graph.node[0].attribute.add(name="odd")
    return model.SerializeToString()


BROKEN = {
    "is empty": b"",
    "cut short": BINARY[:200],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "compiled Ascend model": b"IMOD\0\1\0\0" + bytes(300),
    "zip archive": b"PK\3\4" + bytes(30),
    "is a pickle": b"\x80\2\x8a\nl",
    "not valid ONNX text": TEXT[:300].encode(),
    "is missing": stored_in("absent.bin"),
    "has 10 bytes": stored_in("short.bin"),
    "outside the model's folder": stored_in("../w.bin"),
    "has a cycle": nodes("a = Neg(y) y = Neg(a)"),
    "'y'": nodes("y = Neg(x) y = Abs(x)"),
    "two nodes named 'n'": nodes("[n] a = Neg(x) [n] y = Abs(a)"),
    "not UTF-8": nodes("y = Neg(x)").replace(b"Neg", b"N\xffg"),
    "names no operator": nodes("y = Neg(x)").replace(b"Neg", b"   "),
    "3 outputs, but num_outputs is 2": nodes(
        "h = PhonyConcat(x) y, b, c = Split <num_outputs = 2> (h)"
    ),
    "(Split) leaves an output out": nodes('h = PhonyConcat(x) "", y = Split <num_outputs = 2> (h)'),
    "(Loop) leaves an output out": nodes(
        """h = PhonyConcat(x) "", y = Loop("", "", h) <body = b (i, c, s) => (c, p, q) {
            p = Neg(s) q = Abs(s) }>"""
    ),
    "has no type": untyped_attribute(),
    "'w' is damaged: it has no type": stored_with_type(0),
    "71 is not a valid DataType": stored_with_type(71),
}


@pytest.mark.parametrize("command", ["run", "shapes", "check", "lower"])
@pytest.mark.parametrize("says", BROKEN)
def test_one_message_names_the_file(tmp_path, command, says):
    path = tmp_path / "in/坏 model.onnx"
    path.parent.mkdir()
    path.write_bytes(BROKEN[says])
    path.with_name("short.bin").write_bytes(bytes(10))
    WEIGHTS.tofile(tmp_path / "w.bin")
    done = ortops_command(command, path, *["-o", tmp_path / "out.onnx"] * (command == "lower"))
    assert done.exit_code == 1
    assert done.stderr.count(str(path)) == 1
    assert says in done.stderr
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_from_windows_and_a_loose_shape_flag(tmp_path, encoding):
    (tmp_path / "m.onnxtxt").write_text(TEXT, encoding, newline="\r\n")
    done = ortops_command("shapes", tmp_path / "m.onnxtxt", "--input-shape", " x: 1 ~ 8, 10,6 ;")
    assert (done.exit_code, "1~8" in done.stdout) == (0, True)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("good_writes", [0, 1])
def test_a_failed_write_over_the_input_loses_nothing(tmp_path, monkeypatch, failure, good_writes):
    path = tmp_path / "m.onnx"
    path.write_bytes(stored_in("w.bin"))
    WEIGHTS.tofile(tmp_path / "w.bin")
    before, allowed = {file: file.read_bytes() for file in tmp_path.iterdir()}, [0] * good_writes

    def fsync(_):
        if not allowed:
            raise failure
        allowed.pop()

    with monkeypatch.context() as patch, pytest.raises((ortops.OrtOpsError, KeyboardInterrupt)):
        patch.setattr(os, "fsync", fsync)
        ortops.lower(path, output=path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    ortops.lower(path, output=path)
    assert ortops.InferenceSession(path).run(None, {})[0].tolist() == [*WEIGHTS, *WEIGHTS]


def test_numbers_in_the_field_of_another_type():
    model = parse("g (int64[2] x) => (y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.INT64, uint64_data=[1])
    for way_in in (ortops.check, ortops.infer_shapes, ortops.lower, ortops.InferenceSession):
        with pytest.raises(ortops.OrtOpsError, match="the data of tensor 'w' is damaged"):
            way_in(model)
