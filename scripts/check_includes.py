"""Checks that each folder of lib/ includes only itself and the folders before it in lib/CMakeLists.txt."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path


def violations(library: Path) -> Iterator[str]:
    order = re.findall(r"^graphweld_library\((\w+)", (library / "CMakeLists.txt").read_text(), re.MULTILINE)
    for source in sorted([*library.rglob("*.cc"), *library.rglob("*.h")]):
        folder = source.relative_to(library).parts[0]
        if folder not in order:
            yield f"{source}: its folder is not listed in CMakeLists.txt"
            continue
        allowed = order[: order.index(folder) + 1]
        for included in re.findall(r'^#include "([^"/]+)/', source.read_text(), re.MULTILINE):
            if included not in allowed and (included == ".." or included in order):
                yield f"{source}: {folder} may not include {included}"


if __name__ == "__main__":
    found = list(violations(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent / "lib"))
    sys.exit("\n".join(found) or None)
