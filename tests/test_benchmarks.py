"""Benchmarks are run by hand, so nothing else would notice when they no longer fit each other."""

import ast
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def names_in(module):
    """Those that it defines. One that it only imports may go at any time."""
    nodes = list(ast.walk(ast.parse(module.read_text())))
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return assigned | {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def test_what_one_imports_from_another_is_there():
    imported = [
        (script.name, module, alias.name)
        for script in BENCHMARKS.rglob("*.py")
        for node in ast.walk(ast.parse(script.read_text()))
        if isinstance(node, ast.ImportFrom)
        and (module := (script.parent if node.level else BENCHMARKS) / f"{node.module}.py").exists()
        for alias in node.names
    ]
    assert imported
    assert [(script, name) for script, module, name in imported if name not in names_in(module)] == []
