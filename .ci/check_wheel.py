"""Builds the wheel, checks that it holds every source file, and imports each module from it.

The tests use an editable install, which hides a package or template that pyproject.toml leaves out.
"""

import importlib
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).parents[1]
PACKAGES = {"golden": "golden", "recorder": "golden_recorder", "replay": "golden_replay"}
PROGRAMS = ("__main__", "sitecustomize")  # importing one would run it
FOR_GPUS = ("fused",)  # it needs Triton, which the CPU's torch lacks


def build(scratch: Path) -> Path:
    """Build from a copy, since setuptools would also pack whatever an earlier build left in the checkout."""
    source = scratch / "source"
    for folder in PACKAGES:
        shutil.copytree(ROOT / folder, source / folder)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", scratch, source], check=True)
    return next(scratch.glob("*.whl"))


def source_files() -> set[PurePosixPath]:
    """Each file of the three packages, under the name that it must have in the wheel."""
    return {
        PurePosixPath(package, *path.relative_to(ROOT / folder).parts)
        for folder, package in PACKAGES.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def main() -> None:
    wanted = source_files() | {PurePosixPath(package, "py.typed") for package in PACKAGES.values()}
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(build(Path(scratch))) as wheel:
        if missing := sorted(map(str, wanted - set(map(PurePosixPath, wheel.namelist())))):
            sys.exit(f"The wheel lacks {', '.join(missing)}. List them under [tool.setuptools] in pyproject.toml.")
        installed = Path(scratch, "installed")
        wheel.extractall(installed)
        sys.path.insert(0, str(installed))
        modules = sorted(path for path in wanted if path.suffix == ".py" and path.stem not in PROGRAMS + FOR_GPUS)
        for path in modules:
            module = importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
            if Path(str(module.__file__)) != installed / path:
                sys.exit(f"{module.__name__} was imported from {module.__file__}, and not from the wheel.")
    print(f"The wheel holds all {len(wanted)} files, and its {len(modules)} modules import.")


if __name__ == "__main__":
    main()
