"""Makes a shared library and its neighbours, which are its dependencies, share no name with anything else.

A Python process may hold other builds of ONNX, protobuf, Abseil and the C++ runtime. Renaming the files, as auditwheel
does, does not keep ours apart from them: a library that was loaded globally takes over our calls, and the loader keeps
one copy of each template's static data for the whole process. So the symbols get new names too.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

SYMBOL_SUFFIX = ".graphweld"  # Demanglers read this as a compiler's mark, so profiles stay legible.

# The private C++ runtime's version labels must not read as demands on the system's runtime, which is how auditwheel
# and packagers would take them. A label is replaced in place, so it keeps its length.
LABELS = {rb"GLIBCXX_(?=\d)": b"WELDCXX_", rb"CXXABI_(?=\d)": b"WELDAB_", rb"GCC_(?=\d)": b"WLD_"}


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def rename_files(dependencies: list[Path], patchelf: str) -> dict[str, Path]:
    """Leaves one file for each library. Returns them by the names that others ask for."""
    renamed = {}
    for path in dependencies:
        if path.is_symlink():
            path.unlink()  # A wheel cannot hold links.
            continue
        soname = output_of(patchelf, "--print-soname", path).strip() or path.name
        renamed[soname] = path.rename(path.with_name(soname.replace("lib", "libgraphweld-", 1)))
    return renamed


def relabel(path: Path) -> None:
    content = path.read_bytes()
    for pattern, label in LABELS.items():
        content = re.sub(pattern, label, content)
    path.write_bytes(content)


def isolate(library: Path, nm: str, strip: str, patchelf: str) -> None:
    renamed = rename_files(sorted(set(library.parent.iterdir()) - {library}), patchelf)
    listing = output_of(nm, "--dynamic", "--defined-only", "--without-symbol-versions", *renamed.values())
    symbols = set(re.findall(r"^\w+ [^A] (\S+)$", listing, re.MULTILINE))  # Type A marks a version label.
    needs = [word for old, new in renamed.items() for word in ("--replace-needed", old, new.name)]
    with tempfile.NamedTemporaryFile("w") as table:
        table.writelines(f"{symbol} {symbol}{SYMBOL_SUFFIX}\n" for symbol in sorted(symbols))
        table.flush()
        for path in [library, *renamed.values()]:
            output_of(strip, "--strip-unneeded", path)
            output_of(patchelf, "--set-soname", path.name, "--set-rpath", "$ORIGIN", *needs, path)
            output_of(patchelf, "--rename-dynamic-symbols", table.name, path)
            relabel(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="It keeps its file name and the names that it exports.")
    for tool in ("nm", "strip", "patchelf"):
        parser.add_argument(f"--{tool}", default=tool)
    isolate(**vars(parser.parse_args()))
