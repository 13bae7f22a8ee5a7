"""python packaging/isolate.py TREE: makes an installed tree fit to share a process with other packages' libraries.

The loader keeps one library for each name, so each of ours gets a name that no other package has. That is not enough
for libstdc++ and libgomp, which PyTorch puts in the global scope: a symbol binds to the first copy that has it, and our
code would run on parts of two. So their symbols get new names too. It needs .env/bin on the path.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

BINUTILS = "x86_64-conda-linux-gnu-"
RUNTIMES = ("libstdc++", "libgomp")
# Tandem opens these by their paths.
KEEP_FILE_NAMES = ("_native", "libtandem-", "libonnxruntime")


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def symbols_of(library: Path) -> set[str]:
    """Those that it defines, less the names of its versions, which are absolute."""
    rows = map(str.split, run(f"{BINUTILS}nm", "--dynamic", "--defined-only", library).splitlines())
    return {name.partition("@")[0] for _, kind, name in rows if kind != "A"}


def isolate(tree: Path) -> None:
    # A wheel cannot hold links. A process has one unwinder, which is the system's.
    for file in list(tree.glob("lib/*")):
        if file.is_symlink() or file.name.startswith("libgcc_s."):
            file.unlink()
    libraries, programs = sorted(tree.glob("lib/*")), sorted(tree.glob("bin/*"))
    run(f"{BINUTILS}strip", "--strip-unneeded", *libraries, *programs)

    sonames = {file: name for file in libraries if (name := run("patchelf", "--print-soname", file))}
    private = {name: name.replace(".so", "-tandem.so", 1) for name in sonames.values()}
    replacements = [word for old, new in private.items() for word in ("--replace-needed", old, new)]
    symbols = {name for file in libraries if file.name.startswith(RUNTIMES) for name in symbols_of(file)}
    with tempfile.NamedTemporaryFile("w") as renames:
        print("\n".join(f"{name} tandem{name}" for name in sorted(symbols)), file=renames, flush=True)
        for file in libraries + programs:
            if any(name.startswith(RUNTIMES) for name in [file.name, *run("patchelf", "--print-needed", file).split()]):
                run("patchelf", "--rename-dynamic-symbols", renames.name, file)
            run("patchelf", *replacements, file)
            run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", file)
    for file, name in sonames.items():
        run("patchelf", "--set-soname", private[name], file)
        if not file.name.startswith(KEEP_FILE_NAMES):
            file.rename(file.with_name(private[name]))


if __name__ == "__main__":
    isolate(Path(sys.argv[1]))
