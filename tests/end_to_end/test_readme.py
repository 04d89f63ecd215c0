"""The README's commands work, and the manual's links lead somewhere."""

import re
import subprocess


def test_the_commands_run(binary, root, tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "graphweld").symlink_to(binary)
    (tmp_path / "samples").symlink_to(root / "samples")
    blocks = re.findall(r"```sh\n(.*?)```", (root / "README.md").read_text(), re.DOTALL)
    lines = [line for block in blocks for line in block.splitlines()]
    assert len(lines) >= 6
    for line in lines:
        if line.startswith("scripts/"):  # These made the program and are running this test.
            assert (root / line.split()[0]).stat().st_mode & 0o100
        else:
            subprocess.run(line, shell=True, check=True, cwd=tmp_path)


def test_links_and_the_table_of_pages(root):
    pages = sorted((root / "docs").glob("*.md"))
    readme = (root / "README.md").read_text()
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme] == []
    for page in [root / "README.md", *pages]:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
