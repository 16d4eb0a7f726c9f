"""Writes the API reference and the list of exported symbols from the headers. With --check, only compares."""

import itertools
import sys
import textwrap

from headers import ROOT, functions, groups, public_headers

OPENING = """# C API reference

Include `<shale/shale.h>`, or only the headers that you need. The [tutorial](tutorial.md) shows them in use, and
[Fortran](fortran.md) has the same functions. `python3 scripts/api/update.py` writes this page from the headers.
"""


def prose(comment: str) -> list[str]:
    """Indented lines are tables or code, and keep their shape."""
    blocks = []
    for indented, lines in itertools.groupby(comment.splitlines(), key=lambda line: line.startswith(" ")):
        text = textwrap.dedent("\n".join(lines)).strip("\n")
        if text:
            blocks.append(f"```text\n{text}\n```" if indented else text.replace("<", "\\<").replace("*", "\\*"))
    return blocks


def reference() -> str:
    headers = public_headers()
    blocks = [OPENING.strip(), " · ".join(f"[{name}](#{name.replace('.', '')})" for name in headers)]
    for header in headers:
        blocks.append(f"## {header}")
        for group in groups(header):
            if group.comment.startswith("----"):
                title, _, rest = group.comment.partition("\n")
                blocks += [f"### {title.strip('- ')}", *prose(rest)]
                continue
            if group.code:
                code = group.code.replace("\n" + " " * 12, "\n  ") if "SHALE_API" in group.code else group.code
                blocks.append(f"```c\n{code.replace('SHALE_API ', '')}\n```")
            blocks += prose(group.comment)
    return "\n\n".join(blocks) + "\n"


def main() -> None:
    symbols = "".join(sorted(function.name + "\n" for function in functions()))
    for name, text in {"docs/api.md": reference(), "packaging/symbols.txt": symbols}.items():
        if "--check" not in sys.argv:
            (ROOT / name).write_text(text, encoding="utf-8")
        elif (ROOT / name).read_text(encoding="utf-8") != text:
            sys.exit(f"{name} does not match the headers: run python3 scripts/api/update.py")


if __name__ == "__main__":
    main()
