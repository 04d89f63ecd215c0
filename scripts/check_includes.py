"""Checks that each folder of lib/ includes only itself and the folders before it in lib/CMakeLists.txt,
and that no two headers define a type of one name, which would link without a warning and share its functions."""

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


def clashes(library: Path) -> Iterator[str]:
    homes: dict[tuple[str, str], Path] = {}
    for header in sorted(library.rglob("*.h")):
        text = header.read_text()
        namespace = " ".join(re.findall(r"^namespace (graphweld\S*)", text, re.MULTILINE))
        for name in re.findall(r"^(?:struct|class|enum class) (\w+)[^;\n]*\{", text, re.MULTILINE):
            if homes.setdefault((namespace, name), header) != header:
                yield f"{header}: {name} is also defined in {homes[namespace, name]}"


if __name__ == "__main__":
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent / "lib"
    sys.exit("\n".join([*violations(root), *clashes(root)]) or None)
