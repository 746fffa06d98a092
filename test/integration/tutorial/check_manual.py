#!/usr/bin/env python3
"""Checks the manual: runs a page's commands, or checks the code that pages quote, or checks every link."""

import argparse
import math
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
DOCS = ROOT / "docs"
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
DECIMAL = r"\d+\.\d+"


def shows(quoted: str, printed: str) -> bool:
    """Whether a line of a page matches a line of output.

    Spacing does not matter, and "..." stands for anything. Decimals may differ by 5%, since processors round
    differently.
    """
    tokens = re.split(rf"(\.\.\.|{DECIMAL})", " ".join(quoted.split()))
    decimals = [token for token in tokens[1::2] if token != "..."]
    pattern = "".join(
        ".*" if token == "..." else f"({DECIMAL})" if token in decimals else re.escape(token) for token in tokens
    )
    found = re.fullmatch(pattern, " ".join(printed.split()))
    return found is not None and all(
        math.isclose(float(one), float(other), rel_tol=0.05)
        for one, other in zip(decimals, found.groups(), strict=True)
    )


def run(pages: list[Path]) -> Iterator[str]:
    """Runs each `sh` block in a copy of the page's example. The `text` block after it must be among its output."""
    for page in pages:
        text = page.read_text()
        example = re.search(r"in\s+a\s+copy\s+of\s+\[`docs/([\w/-]+)`\]", text)
        blocks = BLOCK.findall(text)
        if example is None or not {"sh", "text"} <= {language for language, _ in blocks}:
            yield f"{page} names no example folder, or has no commands with output"
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(DOCS, Path(scratch) / "docs") / example[1]
            output = ""
            for language, block in blocks:
                if language == "sh":
                    command = ["bash", "-euo", "pipefail", "-c", block]
                    ran = subprocess.run(
                        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
                    )
                    output = ran.stdout
                    print(block, output, sep="", flush=True)
                    if ran.returncode != 0:
                        yield f"{page}: these commands failed:\n{block}"
                        break
                elif language == "text":
                    for line in block.splitlines():
                        if not any(shows(line, printed) for printed in output.splitlines()):
                            yield f"{page}: the commands did not print: {line}"


def quotes(pages: list[Path]) -> Iterator[str]:
    """Each block of code or data must be in one of the examples' files, verbatim."""
    files = [path.read_text() for path in DOCS.rglob("*") if path.suffix in (".cpp", ".c", ".txt", ".csv")]
    for page in pages:
        blocks = [block for kind, block in BLOCK.findall(page.read_text()) if kind in ("cpp", "c", "cmake", "csv")]
        if not blocks:
            yield f"{page} quotes no code"
        for block in blocks:
            if not any(block in file for file in files):
                yield f"{page} has a block that is in no example's file:\n{block}"


def anchors(page: Path) -> set[str]:
    """As GitHub makes them, which numbers a repeated heading."""
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    names = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{names[:i].count(name)}" if name in names[:i] else name for i, name in enumerate(names)}


def links(pages: list[Path]) -> Iterator[str]:
    for page in pages or [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]:
        text = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{page}: the link to {path}#{anchor} leads nowhere"


def main() -> None:
    checks = {check.__name__: check for check in (run, quotes, links)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("pages", nargs="*", type=Path)
    options = parser.parse_args()
    if problems := list(checks[options.check](options.pages)):
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
