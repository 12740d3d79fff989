"""Finds the program and its call in a question, and writes the question that asks for the call's value."""

import ast
import re
import textwrap
from typing import NamedTuple

from diagevo.tasks.programs.values import parsed

MAX_PROGRAM_CHARACTERS = 20_000

_FENCE = re.compile(r"^[ \t]*```[\w ]*\n(.*?)^[ \t]*```[ \t]*$", re.DOTALL | re.MULTILINE)
_CODE_START = re.compile(r"^(?:def|class|import|from) ", re.MULTILINE)
_MAX_LINES_OF_PROSE = 8
_ABOUT_CODE = re.compile(
    r"(?i)\b(?:result|output|return|print|value|code|function|program|call|loop|iterat|type|length|list|string|item"
    r"|element|times|it\b)"
)
_SENTENCE_END = re.compile(r"[.!]\s|\n")
# With these alone, a question asks for an expression's value, and not for its length, its type or another thing.
_PLAIN_WORDS = r"""
    \boxed{} a above after and answer as be below boxed briefly by call called calling can code compute consider
    determine do does equal evaluate evaluated evaluates executed executing execution explain expression final find
    following for from function get give given gives in input is it its literal me of only please predict produce
    program put python question reasoning result return returned returns run running show snippet step tell that the
    then think this to trace value we what what's when will with work would you your
"""


class Program(NamedTuple):
    code: str
    call: str

    @property
    def question(self) -> str:
        return f"```python\n{self.code}\n```\nWhat does `{self.call}` return?"


def find_program(text: str, ignores_words: bool = False) -> Program | None:
    """Return the code and its one call, which ends the code or stands in the words around it. Comments are dropped.

    With `ignores_words`, a call that ends the code counts whatever the words ask.
    """
    if len(text) > MAX_PROGRAM_CHARACTERS:
        return None
    tree, prose = _code_and_prose(re.sub(r"== \?+$", "== 0", text, flags=re.MULTILINE))  # as CRUXEval asks
    if not tree or not tree.body:
        return None
    try:
        if last := _asked_in(statement := tree.body[-1]):
            tree.body.pop()
        prints = "print(" in text and "print" not in names_in(tree)
        asked = last if last and ignores_words else _asked_in_words(prose, tree, last, prints)
        if isinstance(asked, ast.Name) and isinstance(statement, ast.Expr) and last and not _prints(statement):
            tree.body.append(statement)  # it changes the variable, as x.append(3) does
            last = None
        # With a second call, it is not clear which one is asked about.
        if not asked or not tree.body or (last and (_prints(tree.body[-1]) or ast.dump(last) != ast.dump(asked))):
            return None
        return Program(ast.unparse(tree), ast.unparse(asked))
    except (RecursionError, ValueError):
        return None


def _code_and_prose(text: str) -> tuple[ast.Module | None, str]:
    if blocks := _FENCE.findall(text):
        return parsed("\n".join(map(textwrap.dedent, blocks))), _FENCE.sub("", text)
    if whole := parsed(text):
        return whole, ""
    start = found.start() if (found := _CODE_START.search(text)) else len(text)
    lines = text[start:].splitlines()
    for end in reversed(range(len(lines) + 1)[-_MAX_LINES_OF_PROSE:]):
        is_cut_inside = end < len(lines) and lines[end][:1].isspace()  # what is left would be another function
        if not is_cut_inside and (tree := parsed("\n".join(lines[:end]))):
            return tree, "\n".join([text[:start], *lines[end:]])
    return None, ""


def _asked_in(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.Expr(ast.Call(ast.Name("print"), [printed], [])):
            return printed
        case ast.Expr(ast.Call() as call) | ast.AnnAssign(annotation=ast.Call() as call, value=None):  # Call: f(1)
            return call
        case ast.Assert(ast.Compare(ast.Call() as call, [ast.Eq()])):
            return call
    return None


def _prints(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name("print"))):
            return True
    return False


def _asked_in_words(prose: str, tree: ast.Module, last: ast.expr | None, prints: bool) -> ast.expr | None:
    """Return the expression whose value the words ask for. If they ask for anything else, return None."""
    # A value may hold backticks of its own.
    if asked := re.fullmatch(r"\s*What does `(.+)` return\?\s*", prose, re.DOTALL):
        return expression_in(asked[1])
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    assigned = {name for node in tree.body if isinstance(node, ast.Assign) for name in names_in(*node.targets)}
    plain = {"", *_PLAIN_WORDS.split(), *["print", "prints", "printed"] * prints} - assigned
    if "print" not in names_in(tree):  # or the output would not be the value
        plain |= {"output", "outputs"} - assigned
    # Earlier sentences only describe the code.
    asking = re.search("|".join([r"\?|\W*\Z", *(rf"(?<![\w.]){name}\(" for name in defined)]), prose)
    start = max((end.end() for end in _SENTENCE_END.finditer(prose, 0, asking.start() if asking else 0)), default=0)
    words = re.split(r"""(\s+|[`$]|(?<![\d'"])\.(?!\w)|(?<=['"])\.(?!\S)|[?:,])""", prose[start:])
    kept = [place for place, word in enumerate(words) if word.strip(" \t\n`$?:,.").lower() not in plain]
    if not kept or not (_ABOUT_CODE.search(prose) or set(re.findall(r"\w+", prose)) & (defined | assigned)):
        return last  # the words only tell a story around the code
    found = expression_in("".join(words[kept[0] : kept[-1] + 1]))
    is_about_the_code = found and names_in(found) & (defined | assigned) and not names_in(found) & plain - defined
    may_be_a_power = "`" not in prose and any(isinstance(node, ast.BitXor) for node in ast.walk(found or tree))
    return found if is_about_the_code and not may_be_a_power else None


def names_in(*nodes: ast.AST) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def expression_in(text: str) -> ast.expr | None:
    match parsed(text.strip()):
        case ast.Module([ast.Expr(value) as statement]):
            return _asked_in(statement) or value
    return None
