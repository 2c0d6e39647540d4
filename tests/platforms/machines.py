"""Set up other platforms in build/platforms, and run smoke.py on each with the installed wheel.

    python tests/platforms/machines.py [arm64] [windows] [masked] [newest] [lowest]

The emulated ones need Debian 12 on x86-64. `windows` and `newest` take Python from conda-forge,
with micromamba. Nothing is installed outside the folder.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / "build" / "platforms"
SMOKE = Path(__file__).with_name("smoke.py")
NEWEST_PYTHON = "3.15"


def run(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    # Under Wine, Python starts only if its streams are pipes or a console.
    pipes = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    if (done := subprocess.run(command, cwd=HOME, env=environment, **pipes)).returncode:
        sys.exit(f"{command[0]} ended with status {done.returncode}:\n{done.stdout}")
    return done.stdout


@functools.cache
def wheel():
    for stale in (folder := HOME / "dist", ROOT / "build/lib"):
        shutil.rmtree(stale, ignore_errors=True)
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def packages(name, *options, python=sys.executable):
    """A folder with the wheel and all that it needs."""
    shutil.rmtree(folder := HOME / name / "packages", ignore_errors=True)
    options = "--quiet", "--no-compile", "--only-binary", ":all:", "--target", folder, *options
    run(python, "-m", "pip", "install", *options, f"{wheel()}[onnx]")
    return folder


def foreign_packages(name, python_version, *platforms):
    return packages(
        name, "--python-version", python_version, *(f"--platform={p}" for p in platforms)
    )


def debian(architecture, *names):
    """A folder in which these packages, and all that they depend on, are unpacked."""
    if not (tree := HOME / f"{names[0]}-{architecture}").exists():
        with tempfile.TemporaryDirectory(dir=HOME) as name:
            state = Path(name)
            (state / "archives/partial").mkdir(parents=True)
            (state / "lists/partial").mkdir(parents=True)
            (state / "status").touch()
            settings = {"APT::Architecture": architecture, "APT::Architectures": architecture}
            settings |= {"Dir::State": state, "Dir::State::status": state / "status"}
            settings |= {"Dir::Cache": state, "APT::Sandbox::User": "root"}
            apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
            run(*apt, "update")
            run(*apt, "install", "--download-only", "--no-install-recommends", *names)
            for package in state.glob("archives/*.deb"):
                run("dpkg", "--extract", package, state / "tree")
            (state / "tree").rename(tree)
    return tree


def conda_python(version, platform=None):
    if not (prefix := HOME / f"python-{version}-{platform or 'host'}").exists():
        options = ["--platform", platform] if platform else []
        run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, *options,
            "--channel", "conda-forge", f"python={version}")  # fmt: skip
    return prefix


def qemu(architecture, processor):
    tree = debian("amd64", "qemu-user-static")
    return tree / f"usr/bin/qemu-{architecture}-static", "-cpu", processor


def arm64():
    tree = debian("arm64", "python3.11", "libstdc++6", "zlib1g")
    tags = [f"manylinux{libc}_aarch64" for libc in ("_2_28", "_2_27", "_2_26", "2014")]
    command = *qemu("aarch64", "neoverse-n1"), "-L", tree, tree / "usr/bin/python3.11"
    folder = foreign_packages("arm64", "3.11", *tags)
    return command, {"PYTHONHOME": tree / "usr", "PYTHONPATH": folder}


def windows():
    usr = debian("amd64", "wine64") / "usr"
    wine, libraries = usr / "lib/wine", usr / "lib/x86_64-linux-gnu/wine/x86_64-windows"
    # Debian's scripts would see to these, at fixed paths.
    shutil.copy(wine / "wineserver64", wine / "wineserver")
    shutil.copy(usr / "x86_64-w64-mingw32/lib/zlib1.dll", libraries)
    folder = foreign_packages("windows", "3.12", "win_amd64")
    # Wine 8 lacks a function of the module through which Python asks for the system's version.
    (folder / "sitecustomize.py").write_text("import sys\nsys.modules['_wmi'] = None\n")
    variables = {"WINEPREFIX": HOME / "windows/prefix", "WINEDEBUG": "-all"}
    variables["WINEDLLOVERRIDES"] = "ucrtbase=n,b"  # conda's C library: Wine's is too old for NumPy
    python = conda_python("3.12", "win-64") / "python.exe"
    return (wine / "wine64", python), {"PYTHONPATH": f"Z:{folder}", **variables}


def masked():
    """A processor whose name promises vector instructions that it hides."""
    command = *qemu("x86_64", "Haswell,check=off,-avx2,-fma"), os.path.realpath(sys.executable)
    return command, {"PYTHONPATH": packages("masked")}


def newest():
    python = conda_python(NEWEST_PYTHON) / "bin/python"
    return (python,), {"PYTHONPATH": packages("newest", python=python)}


def lowest():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needs = *project["dependencies"], *project["optional-dependencies"]["onnx"]
    version = project["requires-python"].removeprefix(">=")
    is_this_one = sys.version.startswith(f"{version}.")
    python = sys.executable if is_this_one else conda_python(version) / "bin/python"
    pins = [need.replace(">=", "==") for need in needs]
    return (python,), {"PYTHONPATH": packages("lowest", *pins, python=python)}


MACHINES = {machine.__name__: machine for machine in (arm64, windows, masked, newest, lowest)}

if __name__ == "__main__":
    HOME.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or MACHINES:
        command, variables = MACHINES[name]()
        with tempfile.TemporaryDirectory(dir=HOME) as cache:
            said = run(*command, "-s", SMOKE, SYMBIND_CACHE_DIR=cache, **variables)
        print(f"{name}: {said.strip()}", flush=True)
