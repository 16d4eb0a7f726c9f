"""Reads the public headers: each comment, with the declarations that follow it."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = ROOT / "include/shale"


@dataclass(frozen=True)
class Parameter:
    type: str
    name: str


@dataclass(frozen=True)
class Function:
    result: str
    name: str
    parameters: tuple[Parameter, ...]
    comment: str


@dataclass(frozen=True)
class Group:
    comment: str
    code: str

    def signatures(self, opening: str) -> list[Function]:
        found = []
        for match in re.finditer(rf"^{opening} ([\w *]+?)\s*(shale_\w+)\(([^)]*)\);", self.code, re.MULTILINE):
            declared = [" ".join(text.split()) for text in match[3].split(",") if text != "void"]
            parts = [re.split(r"(\w+)$", text) for text in declared]
            parameters = tuple(Parameter(part[0].strip(), part[1]) for part in parts)
            found.append(Function(match[1], match[2], parameters, self.comment))
        return found


def comment_text(comment: str) -> str:
    lines = [re.sub(r"^(/\*| \*)", "", line) for line in comment.removesuffix("*/").splitlines()]
    return textwrap.dedent("\n".join(lines)).strip()


def groups(header: str) -> list[Group]:
    """The first group is the file's opening comment. Preprocessor lines, and comments about them, are left out."""
    text = re.sub(r"^SHALE_API\s+", "SHALE_API ", (INCLUDE / header).read_text(), flags=re.MULTILINE)
    pieces = re.split(r"^(/\*.*?\*/)\n", text, flags=re.MULTILINE | re.DOTALL)
    found = [Group(comment_text(pieces[1]), "")]
    for index in range(1, len(pieces), 2):
        if index > 1 and pieces[index + 1].startswith("#"):
            continue
        code = re.sub(r"^(#(.*\\\n)*.*|//.*)\n", "", pieces[index + 1], flags=re.MULTILINE).strip()
        if code or index > 1:
            found.append(Group(comment_text(pieces[index]) if index > 1 else "", code))
    return found


def includes(header: str) -> list[str]:
    return re.findall(r"^#include <shale/(\w+\.h)>", (INCLUDE / header).read_text(), re.MULTILINE)


def public_headers() -> list[str]:
    """Those that shale.h includes, each after the ones that it builds on. The others only serve macros."""
    ordered: list[str] = []

    def visit(header: str) -> None:
        for included in includes(header):
            if included in includes("shale.h") and included not in ordered:
                visit(included)
                ordered.append(included)

    visit("shale.h")
    return ordered


def all_groups() -> list[Group]:
    return [group for header in public_headers() for group in groups(header)]


def functions() -> list[Function]:
    return [function for group in all_groups() for function in group.signatures("SHALE_API")]
