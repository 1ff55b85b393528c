"""Writes docs/reference/ops.md from the op table: `uv run python docs/make_ops.py`."""

from pathlib import Path

import jitscope as jit
from jitscope.ops.record import FAMILIES, Alias, Effect, Op, all_ops

_INTRODUCTION = """# Ops

`uv run python docs/make_ops.py` makes this page from the op table.

An op has the name and the meaning of its NumPy function, or of its function in `jit.nn`. `py.`, `math.` and `method.`
mark Python's built-ins, its `math` module and methods. Operands stand before the `;` and options after it; `x?` is
optional. A *composite* has a decomposition, and the others are core ops.
"""
_NOTES = {
    Alias.VIEW: "view",
    Alias.ITEM: "view",
    Alias.ANY_VIEW: "view",
    Alias.UPDATE: "writes",
    Alias.WRITE: "writes",
    Alias.UNKNOWN: "writes",
}


def _row(op: Op) -> str:
    notes = [
        "composite" if op.decomposition else "",
        _NOTES.get(op.alias, ""),
        "effect" if op.effect is Effect.VISIBLE else "",
    ]
    cells = [f"`{op.name}({op.signature})`", op.help, ", ".join(filter(None, notes))]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def page() -> str:
    ops = sorted(all_ops(), key=lambda op: op.name)
    parts = [_INTRODUCTION]
    for family in FAMILIES:
        rows = [_row(op) for op in ops if op.family == family and "::" not in op.name]
        parts.append("\n".join([f"## {family}", "", "| op | gives | |", "|---|---|---|", *rows, ""]))
    parts.append(
        "## Imported ops\n\nThese run by a decomposition. `jit.op_support(graph)` says how any other would run.\n"
    )
    foreign = [name.partition("::") for name in jit.decompositions() if "::" in name]
    for domain in dict.fromkeys(domain for domain, _, _ in foreign):
        parts.append(f"`{domain}::` {', '.join(name for own, _, name in foreign if own == domain)}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).parent.joinpath("reference/ops.md").write_text(page(), encoding="utf-8")
