"""Install a built wheel, and then the git URL, outside the checkout, and train a step with each."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

PROGRAM = """
import numpy as np

import symbind as mx

images, labels = np.random.rand(64, 1, 28, 28), np.arange(64) % 10
net = mx.sym.Convolution(mx.sym.var("data"), kernel=(5, 5), num_filter=20, name="c1")
net = mx.sym.Pooling(mx.sym.relu(net), kernel=(2, 2), stride=(2, 2), pool_type="max")
net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=10), name="softmax")
exe = net.simple_bind(mx.cpu(), data=(64, 1, 28, 28))
exe.forward(is_train=True, data=images, softmax_label=labels)
exe.backward()
exe.arg_dict["c1_weight"][:] -= 0.001 * exe.grad_dict["c1_weight"]

expected = 6.4 - np.bincount(labels)
np.testing.assert_allclose(exe.grad_dict["fullyconnected0_bias"].asnumpy(), expected, rtol=1e-4)
assert "site-packages" in mx.__file__
from symbind.native import loader, shipped
from symbind.runtime.prebuild import prebuilt_functions
assert all(shipped.bitcode(each, loader._triple()) for each in prebuilt_functions())
open(f"{mx.get_include()}/symbind.h").close()
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv.create(folder / "env", with_pip=True)

        def python(*arguments: str | Path) -> None:
            subprocess.run([folder / "env/bin/python", *arguments], cwd=folder, check=True)

        for shadow in ("engine", "ops", "graph", "compiler"):
            (folder / f"{shadow}.py").write_text(
                "raise ImportError('this is the user\\'s own file')"
            )
        (folder / "program.py").write_text(PROGRAM)
        subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
        python("-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", "dist", "./clone")
        for source in (*(folder / "dist").glob("*.whl"), f"git+{ROOT.as_uri()}"):
            python("-m", "pip", "install", "--quiet", source)
            python("program.py")
            python("-m", "pip", "uninstall", "--quiet", "--yes", "symbind")
            print(f"installed and trained: {source}", file=sys.stderr)


if __name__ == "__main__":
    main()
