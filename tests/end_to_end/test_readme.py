"""The README's commands work, and the manual's links lead somewhere."""

import os
import re
import subprocess


def test_the_commands_run_and_print_what_is_shown(binary, root, tmp_path):
    (tmp_path / "samples").symlink_to(root / "samples")
    environment = {**os.environ, "PATH": f"{binary.parent}{os.pathsep}{os.environ['PATH']}"}
    blocks = re.findall(r"```(sh|console)\n(.*?)```", (root / "README.md").read_text(), re.DOTALL)
    lines = [(kind, line) for kind, block in blocks for line in block.splitlines()]
    assert len(lines) >= 12
    printed = ""
    for kind, line in lines:
        if line.startswith("scripts/"):  # These made the program and are running this test.
            assert (root / line.split()[0]).stat().st_mode & 0o100
        elif line.startswith(("graphweld ", "$ ")):
            command = line.removeprefix("$ ")
            printed = subprocess.check_output(command, shell=True, cwd=tmp_path, env=environment, text=True)
        elif kind == "console":
            assert " ".join(line.removesuffix("...").split()) in " ".join(printed.split())


def test_links_and_the_table_of_pages(root):
    pages = sorted((root / "docs").glob("*.md"))
    readme = (root / "README.md").read_text()
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme] == []
    for page in [root / "README.md", *pages]:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
