"""Writes docs/ops.md from the op table, as a running server lists it. Run it after a build."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from conftest import ROOT, start
from remote import DTYPES, Remote

PAGE = ROOT / "docs/ops.md"
HEAD = """\
# Op reference

Generated from the op table by `build/venv/bin/python tests/python/op_reference.py`.
[Op semantics](semantics.md) has the rules that hold for all.

Operands come first, in order: `x?` may be left out, and `arrays...` stands for one or more. After
the semicolon come attributes, each with its default or its type; `?` marks one that may be absent.
Results are named where there are several. Dtypes are those of the first operand, of all together
where they promote, or of the result where there are no operands.

| Op | Dtypes | Result |
|---|---|---|
"""
DOMAINS = {
    "any": DTYPES,
    "not bool": DTYPES[1:],
    "not complex": DTYPES[:13],
    "bool, integer": DTYPES[:9],
    "real float": DTYPES[9:13],
}
TYPES = ["", "bool", "int", "float", "string", "dtype", "ints", "number"]


def slots(infos):
    return ", ".join(x.name + "..." * x.variadic + "?" * x.optional for x in infos)


def value(message):
    """Of the field that is set, however deep."""
    found = message.ListFields()[0][1]
    return value(found) if hasattr(found, "ListFields") else found


def attribute(info):
    if info.HasField("default_value"):
        default = value(info.default_value)
        return f"{info.name}={repr(default).lower()}"
    return f"{info.name}{'' if info.required else '?'}: {TYPES[info.type]}"


def row(op):
    parts = [slots(op.inputs), ", ".join(map(attribute, op.attributes))]
    signature = f"{op.name}({'; '.join(parts).removesuffix('; ')})"
    if len(op.outputs) > 1 or op.outputs[0].variadic:
        signature += f" -> {slots(op.outputs)}"
    (domain,) = (
        name for name, dtypes in DOMAINS.items() if dtypes == [DTYPES[x - 1] for x in op.dtypes]
    )
    summary = op.summary.replace("*", r"\*").replace("`", "")
    return f"| `{signature}` | {domain} | {summary} |\n"


def page(remote):
    return HEAD + "".join(map(row, remote.call("ListOps").ops))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        PAGE.write_text(page(Remote(start(stack, Path(folder)).address, "cpu")))
