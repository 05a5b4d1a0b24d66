"""Turns the function reference's examples into Polars expressions. Python's parser reads that little SQL."""

import ast
import keyword
import re
from dataclasses import dataclass

import polars as pl
import tensql

WORDS = {"NULL": None, "true": True, "false": False}


def constant(node):
    match node:
        case ast.Name(id=word):
            return WORDS[word]
        case ast.List(elts=items):
            return [constant(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            names = [key.id if isinstance(key, ast.Name) else key.value for key in keys]
            return dict(zip(names, map(constant, values), strict=True))
    return ast.literal_eval(node)


def method_name(function):
    name = "named" if function == "tensor" else function.removeprefix("tensor_")
    return name + "_" * keyword.iskeyword(name)


def is_expression(node):
    return isinstance(node, ast.Call | ast.Subscript) or (isinstance(node, ast.Name) and node.id not in WORDS)


def expression(node):
    match node:
        case ast.Call(func=ast.Name(id=function), args=[first, *rest], keywords=order):
            receiver = expression(first)
            if order:
                receiver = receiver.sort_by(expression(order[0].value))
            arguments = [expression(each) if is_expression(each) else constant(each) for each in rest]
            return getattr(receiver.tensor, method_name(function))(*arguments)
        case ast.Subscript(value=struct, slice=field):
            return expression(struct).struct.field(constant(field))
        case ast.Name(id=name) if name not in WORDS:
            return pl.col(name)
        case ast.List():
            return tensql.lit(constant(node))
    return pl.lit(constant(node))


def sql(node):
    return ast.unparse(node).replace(", order_by=", " ORDER BY ")


@dataclass
class Example:
    """What follows SELECT: an expression's tree, and the columns of its `FROM (VALUES …)`, if any."""

    tree: ast.expr
    columns: dict[str, list]

    @classmethod
    def parse(cls, text):
        call, values, names = re.fullmatch(r"(.+?)(?: FROM \(VALUES (.+)\) t\((.+)\))?", text).groups()
        tree = ast.parse(call.replace(" ORDER BY ", ", order_by="), mode="eval").body
        if not values:
            return cls(tree, {})
        rows = [row.elts if isinstance(row, ast.Tuple) else [row] for row in parse_list(values)]
        return cls(
            tree, {name: [constant(row[at]) for row in rows] for at, name in enumerate(names.split(", "))}
        )

    def calls(self):
        """The outermost call, the call that is its first argument, and so on."""
        node = self.tree
        while isinstance(node, ast.Call | ast.Subscript):
            if isinstance(node, ast.Call):
                yield node
            node = node.args[0] if isinstance(node, ast.Call) else node.value


def parse_list(text):
    text = re.sub(r"\bX'(\w*)'", lambda digits: repr(bytes.fromhex(digits[1])), text)
    return ast.parse(f"[{text}]", mode="eval").body.elts


def take_first_argument(call):
    """Puts the column `x` in its place."""
    first, call.args[0] = call.args[0], ast.Name("x")
    return first
