#!/usr/bin/env python3
"""Writes docs/reference/api/ from the public headers and from the command's --help.

In a header, a comment documents the declarations that follow it, up to the next comment or blank line. A comment that
stands alone is a paragraph, or a heading if it starts with "# ". One that starts with "Internal:" hides what it covers.
"""

import argparse
import difflib
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OUTPUT = ROOT / "docs/reference/api"
LANGUAGE = ROOT / "dsl/include/halograd"
RUNTIME = ROOT / "backends/runtime/include/halograd"
WIDTH = 116

# Each page's title and headers.
PAGES = {
    "step": ("Steps", ["step.h", "step_file.h"]),
    "tensor": ("Tensors, shapes and formulas", ["tensor.h", "expr.h", "types.h"]),
    "operators": ("Tensor operators", ["ops.h", "convolution.h", "grad.h"]),
    "loops": ("Loops", ["scan.h"]),
    "elementwise": ("Elementwise functions", ["elementwise.h"]),
    "layers": ("Layers, initialisers and random numbers", ["nn.h", "random.h"]),
    "losses": ("Losses and metrics", ["losses.h", "metrics.h"]),
    "optimizers": ("Optimizers and learning rate schedules", ["optimizers.h"]),
    "sparse": ("Embeddings and other operators on ids", ["sparse.h", "lexicon.h"]),
    "onnx": ("ONNX models", ["onnx.h"]),
    "model-file": ("TensorFlow Lite and circle models", ["model_file.h"]),
    "lora": ("Low-rank adapters", ["lora.h"]),
    "frozen": ("Frozen weights in narrow formats", ["frozen.h"]),
    "interpreter": ("The interpreter and gradient checks", ["interpreter.h", "gradient_check.h"]),
    "runtime": ("The runtime's C++ and C API", ["runtime.hpp", "runtime.h", "mpi.h"]),
}
PRIVATE_NAMESPACES = ("detail", "ir", "onnx", "operators")


@dataclass
class Block:
    """A comment and the declarations that it covers. Either may be empty."""

    comment: str = ""
    declarations: list[str] = field(default_factory=list)


def code_of(text: str) -> str:
    """The text without comments and string literals."""
    return re.sub(r'(?s)"[^"\n]*"|//[^\n]*|/\*.*?\*/', "", text).strip()


def preprocessed(text: str) -> str:
    """Expands the header's own function-like macros, and drops every directive."""
    text = text.replace("\\\n", "")
    for name, parameters, body in re.findall(r"(?m)^#define (\w+)\((.*?)\)(.*)", text):
        # Only signatures are shown, so only the first argument, the function's name, is substituted.
        lines = "\n".join(re.split(r"\s+(?=inline )", body.strip()))
        expansion = re.sub(rf"\b{parameters.split(',')[0]}\b", r"\\1", lines)
        text = re.sub(rf"(?m)^{name}\(([^,]+),.*(\n +.*)*", expansion, text)
    text = re.sub(r"(?s)#ifdef __cplusplus.*?#endif", "", text)
    return re.sub(r"(?m)^(#|// NOLINT).*", "", text)


def blocks_of(text: str) -> list[Block]:
    """Splits one scope. A nested namespace or class is a single declaration."""
    blocks = [Block()]
    lines = iter(text.splitlines())
    for line in lines:
        stripped = line.strip()
        if not stripped:
            blocks.append(Block())
        elif stripped.startswith(("//", "/*")):
            while stripped.startswith("/*") and not stripped.endswith("*/"):
                stripped += " " + next(lines).strip().removeprefix("*").strip()
            if blocks[-1].declarations:
                blocks.append(Block())
            words = re.sub(r"^(///?|/\*)|\*/$", "", stripped)
            blocks[-1].comment = " ".join(f"{blocks[-1].comment} {words}".split())
        else:
            while not is_complete(code_of(line)):
                line += "\n" + next(lines)
            blocks[-1].declarations.append(textwrap.dedent(line))
    return [block for block in blocks if block.comment or block.declarations]


def is_complete(code: str) -> bool:
    return code.endswith((";", "}")) and code.count("{") == code.count("}") and code.count("(") == code.count(")")


def public_blocks(text: str) -> list[Block]:
    return [block for block in blocks_of(text) if not block.comment.startswith("Internal:")]


def inside(declaration: str) -> str:
    """What is between the outermost braces."""
    return declaration[declaration.index("{") + 1 : declaration.rindex("}")]


def signature(declaration: str) -> str:
    """A declaration as its user sees it, without a body and without the parameter that records the source line."""
    if re.match(r"(typedef )?enum|typedef struct", declaration):
        return declaration
    if declaration.startswith("struct"):
        members = []
        for block in public_blocks(inside(declaration)):
            members += textwrap.wrap(block.comment, WIDTH, initial_indent="// ", subsequent_indent="// ")
            members += [signature(member) for member in block.declarations if member != "Location where;"]
        body = textwrap.indent("\n".join(members), "  ")
        return f"{declaration[: declaration.index('{')]}{{\n{body}\n}};"
    code, _, remark = declaration.partition("///<")
    code = " ".join(code.split())
    if code.endswith("}"):
        depth = 0
        for end, character in enumerate(code):
            depth += {"(": 1, ")": -1}.get(character, 0)
            if depth == 0 and code.startswith((" {", " : "), end):
                code = code[:end] + ";"
                break
    code = re.sub(r"(, )?Location where = Location::here\(\)|^(static )?inline (?!constexpr)", "", code)
    # Lines break only between parameters.
    unbroken = re.sub(r"(?<!,) ", "\0", code)
    code = textwrap.fill(unbroken, WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return code.replace("\0", " ") + (f"  //{remark}" if remark else "")


def name_of(declaration: str) -> str:
    code = re.sub(r"^template <[^>]*>", "", code_of(signature(declaration)))
    patterns = [
        r"^(?:typedef )?(?:using|struct|enum class|enum) (\w+)",
        r"^enum \{ (\w+)",
        r"(operator(?:\(\)|[^\w(]+))\(",
        r"(\w+)(?:\(| =|;)",
    ]
    return next(found[1] for pattern in patterns if (found := re.search(pattern, code)))


def prose(comment: str) -> str:
    """A comment as Markdown: pages become links, and a star outside code stays a star."""
    text = re.sub(r"`[^`]*`|\*", lambda found: "\\*" if found[0] == "*" else found[0], comment)
    return re.sub(r"docs/[\w/-]+\.md", r"[\g<0>](../../../\g<0>)", text)


def describe(text: str, prefix: str = "", is_class: bool = False) -> Iterator[str]:
    """The paragraphs for one scope, whose names start with `prefix`."""
    for block in public_blocks(text):
        if not block.declarations:
            yield f"##{block.comment}" if block.comment.startswith("# ") else prose(block.comment)
        elif block.declarations[0].startswith("namespace"):
            for declaration in block.declarations:
                name = declaration.split()[1].removeprefix("halograd").removeprefix("::")
                if name not in PRIVATE_NAMESPACES:
                    yield from describe(inside(declaration), f"{prefix}{name}::" if name else prefix)
        elif found := re.match(r"class (?:\[\[\w+\]\] )?(\w+)", block.declarations[0]):
            yield f"#### `{prefix}{found[1]}`"
            yield prose(block.comment)
            public = re.split(r"(?m)^(?:private|protected):", inside(block.declarations[0]))[0].replace("public:", "")
            yield from describe(public, f"{prefix}{found[1]}::", is_class=True)
        else:
            names = dict.fromkeys(f"`{prefix}{name_of(declaration)}`" for declaration in block.declarations)
            if not block.comment and not is_class:
                sys.exit(f"{', '.join(names)} needs a comment in its header")
            yield f"{'#####' if is_class else '####'} {', '.join(names)}"
            yield "```cpp\n" + "\n".join(map(signature, block.declarations)) + "\n```"
            yield prose(block.comment)


def anchor(heading: str) -> str:
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def page(title: str, source: str, paragraphs: list[str]) -> str:
    notice = f"<!-- Written by docs/reference/generate.py from {source}. Change that, and run the script. -->"
    return "\n\n".join(filter(None, [f"# {title}", notice, *paragraphs])) + "\n"


def header_page(title: str, headers: list[str]) -> str:
    paragraphs = []
    for name in headers:
        path = LANGUAGE / name if (LANGUAGE / name).exists() else RUNTIME / name
        paragraphs += [f"## halograd/{name}", *describe(preprocessed(path.read_text()))]
    # Headings that are made only of symbols share their anchors, so the index leaves operators out.
    headings = [text.removeprefix("#### ") for text in paragraphs if text.startswith("#### ")]
    links = {name: anchor(one) for one in reversed(headings) for name in one.split(", ") if "`operator" not in name}
    index = ", ".join(f"[{name}](#{links[name]})" for name in sorted(links, key=str.lower))
    return page(title, "the headers' comments", [f"On this page: {index}.", *paragraphs])


def command_help(command: Path, words: list[str]) -> Iterator[str]:
    text = subprocess.run([command, *words, "--help"], check=True, stdout=subprocess.PIPE, text=True).stdout
    text = re.sub(r"(?m) +$", "", text.replace(str(command), "halograd")).strip()
    yield f"## {' '.join(['halograd', *words])}"
    yield f"```text\n{text}\n```"
    for name in re.findall(r"(?m)^  (\w[\w-]*)", text.partition("Subcommands:\n")[2]):
        yield from command_help(command, [*words, name])


def all_pages(command: Path) -> dict[str, str]:
    listed = {name for _, headers in PAGES.values() for name in headers}
    if unlisted := {path.name for path in LANGUAGE.glob("*.h")} - listed - {"dsl.h"}:
        sys.exit(f"add {', '.join(sorted(unlisted))} to PAGES in {__file__}")
    pages = {f"{name}.md": header_page(title, headers) for name, (title, headers) in PAGES.items()}
    introduction = (
        "This is the `--help` of every command. A default follows `=` or stands in brackets. "
        "[Commands](../commands.md) explains what each does."
    )
    return pages | {"flags.md": page("Flags", "the command's --help", [introduction, *command_help(command, [])])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", type=Path, default=ROOT / "build/bin/halograd", help="[build/bin/halograd]")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is not current")
    options = parser.parse_args()
    if not options.command.exists():
        parser.error(f"there is no {options.command}; run ./dev build")
    new = all_pages(options.command.resolve())
    old = {path.name: path.read_text() for path in OUTPUT.glob("*.md")}
    stale = sorted(name for name in new.keys() | old.keys() if new.get(name) != old.get(name))
    for name in stale:
        if options.check:
            before, after = (pages.get(name, "").splitlines(keepends=True) for pages in (old, new))
            sys.stdout.writelines(difflib.unified_diff(before, after, name, f"{name}, renewed"))
        elif name in new:
            (OUTPUT / name).write_text(new[name])
        else:
            (OUTPUT / name).unlink()
    if stale and options.check:
        sys.exit(f"Not current in docs/reference/api: {', '.join(stale)}. To renew, run docs/reference/generate.py")


if __name__ == "__main__":
    main()
