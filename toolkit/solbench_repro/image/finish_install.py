"""The second half of an installation. It runs by itself, under the newly installed Python."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

# Fixed, since what one process compiled before can change the bytes of what it compiles next.
_COMPILERS = 4


def main(kit: Path) -> None:
    plan = json.loads((kit / "plan.json").read_text())
    prefix = Path(sys.prefix)
    for requirements in filter(None, plan["wheels"]):
        print(f"Installing {len(requirements)} wheels", flush=True)
        options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--force-reinstall"]
        options.append("--root-user-action=ignore")
        pip = [sys.executable, "-m", "pip", "--isolated", "install", "--no-warn-script-location"]
        subprocess.run([*pip, *options, f"--find-links={kit}", *requirements], check=True)
    for link, target in plan["links"].items():
        if not Path(link).parent.resolve().is_relative_to(prefix.resolve()):
            sys.exit(f"The link {link} is outside {prefix}.")
        Path(link).symlink_to(target)
    for pattern in plan["unused"]:
        for path in prefix.glob(pattern):
            if path.parent.resolve().is_relative_to(prefix.resolve()):
                path.unlink()
    # These hold the time of the installation.
    for folder in [prefix / "conda-meta", *prefix.rglob("__pycache__")]:
        shutil.rmtree(folder)
    compile_bytecode(prefix)


def compile_bytecode(prefix: Path) -> None:
    """Without this, a read-only image would compile torch at every start."""
    print("Compiling bytecode", flush=True)
    files = sorted(str(path) for path in prefix.glob("lib/python3.*/**/*.py"))
    files = [file for file in files if os.path.realpath(file) == file]
    command = [sys.executable, "-B", "-W", "ignore", "-m", "compileall", "-qq", "-i", "-"]
    compilers = [
        subprocess.Popen([*command, "--invalidation-mode=unchecked-hash"], stdin=subprocess.PIPE)
        for _ in range(_COMPILERS)
    ]
    for index, compiler in enumerate(compilers):
        assert compiler.stdin is not None
        with compiler.stdin:
            compiler.stdin.write("\n".join(files[index::_COMPILERS]).encode())
    # Packages hold templates and tests that do not compile, so a failure means nothing.
    for compiler in compilers:
        compiler.wait()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
