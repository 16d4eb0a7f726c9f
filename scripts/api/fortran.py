"""fortran.py TEMPLATE OUTPUT: writes the Fortran module, with a binding for every function of the public headers.

A procedure named GENERIC__SUFFIX joins that generic name. The template's own procedures are repeated for each
value of the placeholders in them. A C type that has no Fortran form here stops the build.
"""

import itertools
import re
import sys
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from headers import Function, Parameter, all_groups, functions

CODE = re.sub(r"/\*.*?\*/", "", "\n".join(group.code for group in all_groups()), flags=re.DOTALL)
HANDLES = sorted(set(re.findall(r"typedef struct (\w+) \1;", CODE)))
CONSTANTS = re.findall(r"\b(SHALE_\w+) = (-?\d+)", CODE)
CALLBACKS = {callback.name: callback for group in all_groups() for callback in group.signatures("typedef")}
NUMBERS = {"int64_t": "integer(c_int64_t)", "double": "real(c_double)"} | dict.fromkeys(
    ["int", "MPI_Fint", *re.findall(r"typedef enum (\w+)", CODE)], "integer(c_int)"
)
ADDRESSES = ("void *", "char *", "const void *", "const shale_operator *")
# The template has these, with their axes in Fortran's order.
REVERSED = {f"shale_grid_{verb}" for verb in ("create", "resize", "size", "first", "count")}
ARRAY_TYPES = {
    "F32": "real(c_float)",
    "F64": "real(c_double)",
    "I32": "integer(c_int32_t)",
    "I64": "integer(c_int64_t)",
}


@dataclass(frozen=True)
class Argument:
    """One parameter, as C takes it and as the Fortran caller gives it."""

    name: str
    raw: str
    given: str
    passed: str
    array: bool = False
    nullable: bool = False  # an absent argument reaches C as NULL

    def declare(self, attributes: str) -> str:
        return f"{attributes}{', optional' * self.nullable} :: {self.name}{'(*)' * self.array}"


def argument(parameter: Parameter, function: Function) -> Argument:
    kind, name = parameter.type, parameter.name
    base = kind.removeprefix("const ").split()[0]
    intent = "intent(in)" if "const" in kind else "intent(out)"
    nullable = "NULL" in function.comment
    if kind in NUMBERS:
        return Argument(name, f"{NUMBERS[kind]}, value", f"{NUMBERS[kind]}, intent(in)", name)
    if kind == "const char *":
        return Argument(name, "character(kind=c_char), intent(in)", "character(*), intent(in)", f"to_c({name})")
    if kind == "char **":
        return Argument(name, "type(c_ptr), intent(out)", "type(c_ptr), intent(out)", name)
    if kind in ADDRESSES:
        return Argument(name, "type(c_ptr), value", "type(c_ptr), intent(in)", name)
    if base in CALLBACKS:
        return Argument(name, "type(c_funptr), value", "type(c_funptr), intent(in)", name)
    if base in HANDLES and kind.count("*") == 1:
        return Argument(name, "type(c_ptr), value", f"type({base}), intent(in)", f"{name}%address")
    if base in HANDLES or base == "void":
        form = f"type({base if base in HANDLES else 'c_ptr'}), {intent}"
        return Argument(name, form, form, name, array="const" in kind, nullable=nullable and "const" in kind)
    if base in NUMBERS and kind.count("*") == 1:
        form = f"{NUMBERS[base]}, {intent}"
        return Argument(name, form, form, name, array="const" in kind, nullable=nullable)
    sys.exit(f"{function.name}: no Fortran form for `{kind}`")


def procedure(name: str, names: list[str], result: str | None, body: list[str], binding: str = "") -> list[str]:
    word = "function" if result else "subroutine"
    opening = f"{word} {name}({', '.join(names)}){' result(answer)' * bool(result)}{binding}"
    return [opening, *(f"  {line}" for line in body), f"end {word}"]


def raw_interface(function: Function, name: str, binding: str) -> list[str]:
    result = None if function.result == "void" else NUMBERS.get(function.result, "type(c_ptr)")
    arguments = [argument(parameter, function) for parameter in function.parameters]
    body = ["import", *(replace(a, array=a.array or "c_char" in a.raw).declare(a.raw) for a in arguments)]
    return procedure(name, [a.name for a in arguments], result, body + [f"{result} :: answer"] * bool(result), binding)


def wrapper(function: Function, narrow: bool) -> list[str]:
    """With `narrow`, the variant that takes default integers where C takes 64-bit ones."""
    required: list[str] = []
    optional: list[str] = []
    declarations, passed = [], []
    for parameter in function.parameters:
        a = argument(parameter, function)
        if narrow and parameter.type == "int64_t":
            a = replace(a, given="integer(c_int32_t), intent(in)", passed=f"int({a.name}, c_int64_t)")
        if parameter.type == "const char *" and a.name == "options":
            a = replace(a, nullable=True)
        elif parameter.type == "const shale_graph *" and not function.name.startswith("shale_graph"):
            a = replace(a, nullable=True, passed=f"graph_or_null({a.name})")
        moved = a.nullable and a.name in ("options", "graph")
        (optional if moved else required).append(a.name)
        declarations.append(a.declare(a.given))
        passed.append(a.passed)

    call = f"c_{function.name}({', '.join(passed)})"
    base = function.result.removeprefix("const ").split()[0]
    if function.result == "void":
        result, statement = None, f"call {call}"
    elif base == "char":
        result, statement = "character(:), allocatable", f"call from_c({call}, answer)"
    elif base in HANDLES:
        result, statement = f"type({base})", f"answer%address = {call}"
    else:
        result, statement = NUMBERS.get(function.result, "type(c_ptr)"), f"answer = {call}"
    body = [*declarations, *[f"{result} :: answer"] * bool(result), statement]
    return procedure(f"{function.name}__{'int' if narrow else 'c'}", required + optional, result, body)


def instances(text: str) -> list[str]:
    """@T@ and @U@ stand for each dtype's name, and @T.type@ for its Fortran type."""
    letters = sorted(set(re.findall(r"@([TU])@", text)))
    found = []
    for choice in itertools.product(ARRAY_TYPES, repeat=len(letters)):
        instance = text
        for letter, dtype in zip(letters, choice):
            instance = instance.replace(f"@{letter}@", dtype).replace(f"@{letter}.type@", ARRAY_TYPES[dtype])
        found.append(instance)
    return found


def indent(lines: list[str], depth: int) -> str:
    margin = "  " * depth
    wrapped = (textwrap.wrap(margin + line, 116, subsequent_indent=margin + " " * 6) for line in lines)
    return "".join(" &\n".join(parts) + "\n" for parts in wrapped)


def module(template: str) -> str:
    # MPI_Comm has no one C type; the template's shale_context_create takes Fortran's communicators.
    bound = [function for function in functions() if function.name != "shale_context_create"]
    specification, own = template.removesuffix("end module\n").split("\ncontains\n")
    procedures = [instance.strip("\n") + "\n" for text in own.split("\n\n") for instance in instances(text)]
    for function in (function for function in bound if function.name not in REVERSED):
        has_extents = any(parameter.type == "int64_t" for parameter in function.parameters)
        procedures += [indent(wrapper(function, narrow), 1) for narrow in [False, True][: 1 + has_extents]]
    body = "\n".join(procedures)

    lines = [f"integer(c_int), parameter, public :: {name} = {value}" for name, value in CONSTANTS]
    for handle in HANDLES:
        lines += [f"type, bind(c), public :: {handle}", "  type(c_ptr) :: address = c_null_ptr", "end type"]
    for name, callback in CALLBACKS.items():
        interface = raw_interface(callback, name, " bind(c)")
        lines += [f"public :: {name}", "abstract interface", *(f"  {line}" for line in interface), "end interface"]
    for function in bound:
        interface = raw_interface(function, f"c_{function.name}", f" bind(c, name='{function.name}')")
        lines += ["interface", *(f"  {line}" for line in interface), "end interface"]
    specifics = sorted(re.findall(r"^  (?:function|subroutine) ((\w+)__\w+)", body, re.MULTILINE))
    for generic, members in itertools.groupby(specifics, key=lambda pair: pair[1]):
        lines += [f"public :: {generic}"] * generic.startswith("shale_")
        lines += [f"interface {generic}", *(f"  module procedure {name}" for name, _ in members), "end interface"]
    return specification.replace("  @DECLARATIONS@\n", indent(lines, 1)) + f"\ncontains\n\n{body}\nend module\n"


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(module(Path(sys.argv[1]).read_text()))
