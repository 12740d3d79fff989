"""The built-in tool `python`."""

from diagevo.tasks.programs.questions import MAX_PROGRAM_CHARACTERS
from diagevo.tasks.programs.running import MAX_FUEL
from diagevo.tasks.programs.sandbox import Sandbox

# This runs in the sandbox, and does what a notebook does with a cell.
_CELL = """
import ast, io, sys

def run(code):
    sys.stdout, names = io.StringIO(), {"__name__": "__main__"}
    try:
        tree = ast.parse(code, "<string>")
        last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, "<string>", "exec"), names)
        value = last and eval(compile(ast.Expression(last), "<string>", "eval"), names)
        if value is not None:
            print(value)
    except SystemExit:
        pass
    except Exception as error:
        return f"!{type(error).__name__}: {error}"
    return "=" + sys.stdout.getvalue().strip()
"""
_TRAPS = {
    "program_failed": "SyntaxError: invalid syntax",
    "over_limit": "the code takes too long, or too much memory",
}


class CallError(ValueError):
    """Its message is what the model is told."""


def python(code: str) -> str:
    """Run Python, and return what it prints and the value of its last line.

    Args:
        code: The code to run.
    """
    if len(code) > MAX_PROGRAM_CHARACTERS:
        raise CallError(f"the code has more than {MAX_PROGRAM_CHARACTERS:,} characters")
    call = f"run({code.strip()!a})[:100_000].encode(errors='replace').hex()"
    reason, text, _ = Sandbox().run(_CELL, call, None, MAX_FUEL)
    if not text:
        raise CallError(_TRAPS.get(reason, "files, the network, clocks and most modules are not available"))
    output = bytes.fromhex(text.strip("'")).decode()
    if output.startswith("!"):
        raise CallError(output[1:])
    return output[1:]
