"""An expression over a kernel's scalars, as a manifest's arithmetic, which the tracker can evaluate."""

from kernelfarm_builder.generator.expressions import Expr, Op

_SPELLING = {Op.DIVIDE: "//", Op.AND: "and", Op.OR: "or"}


def formula(expr: Expr) -> str:
    if expr.op in (Op.CONSTANT, Op.NAME):
        return str(expr.detail)
    args = [formula(arg) for arg in expr.args]
    if expr.op in (Op.MIN, Op.MAX):
        return f"{expr.op}({args[0]}, {args[1]})"
    if expr.op == Op.WHERE:
        return f"({args[1]} if {args[0]} else {args[2]})"
    return f"({args[0]} {_SPELLING.get(expr.op, expr.op)} {args[1]})"
