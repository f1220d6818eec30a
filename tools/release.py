"""Installs ortops as users do, outside the checkout, and runs the main job there.

The wheel gets the lowest versions that pyproject.toml allows, first without `fast` and then with it.
"""

import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "graphs/example.onnxtxt"

# Large enough for the compiled loops. The lowered model runs on stock ONNX Runtime.
JOB = """
import importlib.util, sys
import numpy as np, onnxruntime, ortops

assert ortops.__file__.startswith(sys.prefix), ortops.__file__
assert (importlib.util.find_spec("numba") is not None) == (sys.argv[2] == "fast")
feeds = {"x": np.ones((8192, 10, 6), np.float32)}
lowered = ortops.lower(sys.argv[1], random="philox").SerializeToString()
expected = onnxruntime.InferenceSession(lowered).run(None, feeds)
for backend in ("auto", "graph", "python"):
    found = ortops.InferenceSession(sys.argv[1], backend=backend).run(None, feeds)
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_allclose(found[0], expected[0], atol=1e-5)
"""


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    with tempfile.TemporaryDirectory() as folder:
        scripts = Path(folder, "env/bin")

        def run(*command: str | Path) -> None:
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        def install(*arguments: str | Path) -> None:
            run(scripts / "pip", "install", "--quiet", "--no-compile", *arguments)

        def lowest(requirements: list[str]) -> list[str]:
            return [each.replace(">=", "==") for each in requirements]

        venv.create(scripts.parent, with_pip=True)
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
        (wheel,) = Path(folder).glob("*.whl")
        install(wheel, *lowest(project["dependencies"]))
        run(scripts / "python", "-c", JOB, EXAMPLE, "plain")

        extras = project["optional-dependencies"]
        install(
            f"{wheel}[fast,plot]",
            *lowest(project["dependencies"] + extras["fast"] + extras["plot"]),
        )
        run(scripts / "python", "-c", JOB, EXAMPLE, "fast")

        install("--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
        for command in ("run", "shapes", "check"):
            run(scripts / "ortops", command, EXAMPLE)
        run(scripts / "ortops", "dump", EXAMPLE, "-o", "dump")
        run(scripts / "ortops", "compare", "dump", "dump", "--plot", "errors.png")
        run(scripts / "ortops", "compare", "dump", "dump", "--html", "report.html")
    print("The wheel and the git URL both install and run.")


if __name__ == "__main__":
    main()
