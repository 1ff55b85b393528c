"""Install jitscope as a user would, in a new environment outside the checkout, and try it there.

    uv run python .ci/check_install.py {wheel,git,binder} [--python PYTHON]

`wheel` takes the working tree, and the other two take the last commit. All that is installed runs with only the new
environment on the PATH, so with no `dot` and no Node.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support import lab  # noqa: E402

SCRIPT = """
import shutil
import sys
from importlib import metadata, resources
from pathlib import Path

import numpy as np

import jitscope as jit

assert Path(jit.__file__).is_relative_to(sys.prefix), jit.__file__
assert not shutil.which("dot") and not shutil.which("node")


@jit.script
def twice(x):
    return np.tanh(x) + np.tanh(x)


x = np.ones(3)
optimized = jit.optimize(twice)
static = jit.StaticExecutor(optimized)
assert np.allclose(static(x), 2 * np.tanh(x))
results = [twice, optimized, optimized.history, static, static.memory_plan, jit.chains(twice), jit.decompositions()]
results += [jit.diff(twice, optimized), jit.compare(twice, optimized, (x,))]
results += [jit.debug(twice, (x,)), jit.profile(twice, (x,))]
for result in results:
    assert " at 0x" not in repr(result) and len(repr(result)) < 400, repr(result)
assert not {"IPython", "ipywidgets"} & sys.modules.keys(), "Jupyter was loaded before a view was asked for"

for suffix, mark in {"svg": b">tanh<", "png": b"PNG", "dot": b"digraph", "html": b"<title>twice takes"}.items():
    assert mark in jit.export(twice, f"twice.{suffix}").read_bytes(), suffix
assert b"class Replay" in Path("twice.html").read_bytes()

for package in ("jitscope", "jitscope_widgets"):
    assert (resources.files(package) / "py.typed").is_file(), package
assert "MIT License" in metadata.distribution("jitscope").read_text("licenses/LICENSE")
"""


def run(*command, **options):
    subprocess.run(command, check=True, **options)


def requirements_of(route, folder):
    """What the installer is asked to install, when it runs in `folder`."""
    if route == "wheel":
        run("uv", "build", "--quiet", "--out-dir", folder, ROOT)  # by way of the sdist, which is checked thereby
        return [*folder.glob("*.whl")]
    if route == "git":
        return [f"git+{ROOT.as_uri()}"]
    run("git", "clone", "--quiet", ROOT, folder)
    return ["-r", "binder/requirements.txt"]


def install(route, python, environment, folder):
    """The wheel goes in with uv, which links from its cache. The other routes are instructions for pip."""
    requirements = requirements_of(route, folder)
    if route == "wheel":
        run("uv", "venv", "--quiet", "--python", python, environment, cwd=folder)
        run("uv", "pip", "install", "--quiet", "--python", environment, *requirements, cwd=folder)
    else:
        run(python, "-m", "venv", environment)
        run(environment / "bin/pip", "install", "--quiet", "--no-compile", *requirements, cwd=folder)


def check_binders_python(python):
    wanted = (ROOT / "binder/runtime.txt").read_text().strip().removeprefix("python-")
    found = subprocess.check_output([python, "--version"], text=True).split()[1]
    if not f"{found}.".startswith(f"{wanted}."):
        sys.exit(f"binder/runtime.txt asks for Python {wanted}, and this is {found}. Name another with --python.")


def check_outside_jupyter(programs, folder):
    (folder / "script.py").write_text(SCRIPT)
    run(programs / "python", "script.py", cwd=folder, env={**os.environ, "PATH": str(programs)})


def check_lab(programs, folder):
    """`jitscope lab` adds the missing tutorials and keeps an edited one, and the views of the first draw."""
    shipped = sorted((ROOT / "notebooks").glob("*.ipynb"))
    copies = folder / "root/jitscope-tutorials"
    copies.mkdir(parents=True)
    edited = copies / shipped[-1].name
    edited.write_text("edited")
    with contextlib.closing(lab.Server(folder, [programs / "jitscope"])) as server, lab.chromium() as browser:
        assert sorted(path.name for path in copies.iterdir()) == [path.name for path in shipped]
        assert edited.read_text() == "edited"
        with contextlib.closing(lab.Notebook(browser, server)) as tour:
            tour.run_all()
            assert tour.value("jit.__file__").startswith(str(programs.parent))
            views = tour.page.locator(".jitscope")
            expect(views).to_have_count(tour.page.locator(".jitscope-still").count())
            for view in views.all():
                expect(view.locator("[data-node]").first).to_be_attached()
            debugger = tour.page.locator(".jitscope[data-position]")
            lab.button(debugger, "Step").click()
            expect(debugger).to_have_attribute("data-position", "1")
            assert not tour.problems, tour.problems
            return views.count()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("route", choices=["wheel", "git", "binder"])
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the new environment")
    options = parser.parse_args()
    if options.route == "binder":
        check_binders_python(options.python)
    os.environ.pop("PYTHONPATH", None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or the script, the server and the kernel each compile it all
    expect.set_options(timeout=lab.PATIENCE_MS)
    with tempfile.TemporaryDirectory(prefix="jitscope-install-") as temporary:
        source, environment, work = (Path(temporary).resolve() / name for name in ("source", "environment", "work"))
        source.mkdir()
        work.mkdir()
        programs = environment / "bin"
        install(options.route, options.python, environment, source)
        shutil.rmtree(source)
        check_outside_jupyter(programs, work)
        drawn = check_lab(programs, work)
    print(f"The {options.route} install works: outside Jupyter, and in {drawn} views of the first tutorial.")


if __name__ == "__main__":
    main()
