"""Gives the many spellings of a piece of mathematics one: Unicode, calculator style and LaTeX become plain LaTeX."""

import re
import unicodedata
from functools import lru_cache

from diagevo.tasks.grading.syntax import group_end

MAX_CHARACTERS = 1000  # a longer answer is text, and is not respelled
TEXT_MARK = "§"  # put before each word of a \text{}, so that a unit "m" is told from a variable m
FUNCTIONS = "(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|sqrt|log|ln|exp|max|min|gcd|lcm"
# "Or" and "and" in Chinese and the main European languages. Those of one letter are variables too, and stand apart.
OR, AND = "或者?|oder|ou|oppure|или|lub|eller", "以及|[和且与及]|und|et|и|oraz"

# A string literal without its r, or a careless JSON writer, makes these of \frac, \boxed, \text, \right and others.
_EATEN_BACKSLASH = re.compile(r"[\a\b\f\v](?=[a-z])|\t(?=ext|imes|an\b|heta|frac)|\r(?=ight|ho\b)|\n(?=eq\b|otin)")
_EATEN_LETTER = dict(zip("\a\b\f\v\t\r\n", "abfvtrn", strict=True))

_SYMBOLS = {
    **dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}", "-"),
    **dict.fromkeys("\N{MULTIPLICATION SIGN}\N{VECTOR OR CROSS PRODUCT}", r"\times "),
    **dict.fromkeys("\N{MIDDLE DOT}\N{DOT OPERATOR}\N{BULLET OPERATOR}", r"\cdot "),
    **dict.fromkeys("\N{FRACTION SLASH}\N{DIVISION SLASH}÷", "/"),
    **dict.fromkeys("\N{PRIME}\N{RIGHT SINGLE QUOTATION MARK}", "'"),
    **dict.fromkeys("≤⩽≦", r"\le "),
    **dict.fromkeys("≥⩾≧", r"\ge "),
    **dict.fromkeys("°º", r"^\circ "),
    **dict.fromkeys("\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}" + TEXT_MARK, ""),
    **{
        symbol: f"\\{name} "
        for symbol, name in zip(
            "≠≈∈∞±∓∅∩⌊⌋⌈⌉⟨⟩∠√…\N{UNION}\N{SET MINUS}\N{DIVIDES}",
            [
                *("ne", "approx", "in", "infty", "pm", "mp", "emptyset", "cap", "lfloor", "rfloor", "lceil", "rceil"),
                *("langle", "rangle", "angle", "sqrt", "dots", "cup", "setminus", "mid"),
            ],
            strict=True,
        )
    },
    **{unicodedata.lookup(f"DOUBLE-STRUCK CAPITAL {name}"): rf"\mathbb{{{name}}}" for name in "CNQRZ"},
    "∛": r"\sqrt[3]",
    "∜": r"\sqrt[4]",
    "、": ",",
    "。": ".",
    "∇": r"\nabla ",
}
_SUPERSCRIPTS, _SUBSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ]+"), re.compile("[₀-₉]+")
_TEXT_COMMAND = re.compile(
    r"\\(text(?:bf|it|rm|normal|sf|tt)?|mbox|mathrm|operatorname|math(?:bf|it|sf)|bm|boldsymbol)\s*\{"
)
_STYLE_ONLY = {"mathbf", "mathit", "mathsf", "bm", "boldsymbol"}
_END = r"(?![a-zA-Z])"
_WORD_START = rf"(?<![\\a-zA-Z]){TEXT_MARK}?"
_NUMBER_START, _COMMA = r"(?<![\d.])(?<!\d,)(?<!\{,\})", r"(?:\{,\}|,\\!)\s*"
_POINT = r"[A-Z](?:_\d|_\{\d\}|')?"
# Between vectors, tuples or sets, a cross is a product of its own, whose order matters.
_NOT_SCALARS = re.compile(
    r"\\(?:vec|hat|overrightarrow|nabla|mathbb|begin|langle)|\\(?:mathbf|bm|boldsymbol|textbf)\s*\{?\s*\\?[a-zA-Z]"
    r"|[\N{COMBINING RIGHT ARROW ABOVE}\U0001d400-\U0001d433∇]|,[^,()\[\]]*[)\]}]\s*(?:\\times|\N{MULTIPLICATION SIGN})"
    r"|[A-Z]\s*(?:\\times|\N{MULTIPLICATION SIGN})\s*\(?[A-Z]"
)
_INFIX = {"choose": "binom", "over": "frac"}
_CROSS = re.compile(r"(?<![\d ]) *\\times(?![a-zA-Z]| *\d)")


def _alone(words: str) -> str:
    """Return a pattern for one of the words. Chinese has no spaces around them."""
    return rf"(?=[\u4e00-\u9fff])(?:{words})|(?<=[\s{TEXT_MARK}])(?:{words})(?=\s|\d|[a-z] ?=)"


def _digits(number: re.Match[str]) -> str:
    return re.sub(r"\D", "", number[0])


def _decimal(number: re.Match[str]) -> str:
    return f"{number[1].replace('.', '')}.{number[2]}"


def _angle(name: re.Match[str]) -> str:
    """An angle is the same from either side, but its vertex stays in the middle."""
    points = [re.sub("[{}]", "", point) for point in re.findall(_POINT, name[0])]
    return r"\angle{" + "".join(min(points, points[::-1])) + "}"


_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # Layout
        (rf"\\(?:left|right|[bB]igg?[lr]?){_END}\.?|\\(?:displaystyle|textstyle|rm|bf|limits){_END}", ""),
        # A comma in braces separates thousands where it can, and is a decimal comma elsewhere.
        (r"(?<=\d)\\[, ]\s*(?=\d{3}(?!\d))", ""),
        (rf"{_NUMBER_START}[1-9]\d{{0,2}}(?:{_COMMA}\d{{2,3}})*{_COMMA}\d{{3}}(?!\d)", _digits),
        (rf"{_NUMBER_START}(\d+|\d{{1,3}}(?:\.\d{{3}})+)\{{,\}}(\d+)(?!\d|\{{,)", _decimal),
        # No item of a list starts with a zero, and no group of thousands follows one.
        (rf"{_NUMBER_START}(?![1-9]\d{{0,2}},\d{{3}}(?!\d))(\d+),(0\d+)(?!,?\d)", _decimal),
        (r"\\\\|\\!", lambda match: match[0].replace("\\!", "")),
        (rf"\\\\|\\[,;: ()\[\]]|\\q?quad{_END}|~", lambda match: match[0] if match[0] == "\\\\" else " "),
        (r"\\\$", "¤"),
        (r"\$|\{\s*\}", " "),
        (r"^\s*\*\*(.+)\*\*[\s.]*$", r"\1"),  # Markdown's bold
        # Synonyms
        (rf"\\[dtc](frac|binom){_END}", r"\\\1"),
        (rf"\\([lg]e)q(?:slant|q)?{_END}", r"\\\1"),
        (r"<=|>=|!=(?<![\d)]!=)", lambda match: {"<": r"\le ", ">": r"\ge ", "!": r"\ne "}[match[0][0]]),
        (rf"\\neq{_END}|\\not\s*=", r"\\ne "),
        (rf"\\(lt|gt|[lr]?vert|div){_END}", lambda match: {"lt": "<", "gt": ">", "div": "/"}.get(match[1], "|")),
        (rf"\\([lr])brace{_END}", lambda match: r"\{" if match[1] == "l" else r"\}"),
        (r"\*\*", "^"),
        (rf"\*|\\(?:times|ast){_END}|(?<=\d)\s*x\s*(?=10\^)", r"\\cdot "),
        (rf"\\[lc]dots{_END}|\.\.\.+", r"\\dots "),
        (rf"\\varnothing{_END}|\\\{{\s*\\\}}", r"\\emptyset "),
        (rf"\\backslash{_END}", r"\\setminus "),
        (r"\\mathbb\s+([A-Z])", r"\\mathbb{\1}"),
        (r"\^\s*(?:\{\s*\\(?:text)?circ\s*\}|\\(?:text)?circ|(?<=\d\^)\s*$)|\\(?:text)?degree(?![a-zA-Z])", "°"),
        (r"\^\s*(?:\{\s*\\prime\s*\}|\\prime)", "'"),
        (r"\\([%_#&])", r"\1"),
        (r"\+/-", r"\\pm "),
        (r"(?<=[)\]])\s*U\s*(?=[(\[])", r"\\cup "),
        (
            rf"(?<![a-zA-Z])\\?{TEXT_MARK}?(arc)?(c?)tg(?![a-zA-Z])",
            lambda m: f"\\{m[1] or ''}{'cot' if m[2] else 'tan'} ",
        ),
        (r"\\lg(?![a-zA-Z])", r"\\log_{10} "),
        (r"\{([^{}]+)\\(choose|over) ([^{}]+)\}", lambda m: rf"\{_INFIX[m[2]]}{{{m[1]}}}{{{m[3]}}}"),
        (r"\\textcircled\s*\{(\d+)\}\s*(?=(\\textcircled)?)", lambda match: match[1] + ", " * bool(match[2])),
        (rf"(?:\bm ?)?\\(?:(?:measured)?angle|widehat) ?(?:\{{(?:{_POINT} ?){{1,3}}\}}|(?:{_POINT} ?){{1,3}})", _angle),
        (rf"(?<=\\in) ?{TEXT_MARK}?([ZR])\b", r"\\mathbb{\1}"),
        # Other languages
        (rf"(?<=.){TEXT_MARK}?(?:{_alone(OR)})(?=.)|(?<= ){TEXT_MARK}[ou](?= )|(?<=\d )o(?= -?\d| [a-z] ?=)", " or "),
        (
            rf"(?<=.){TEXT_MARK}?(?:{_alone(AND)})(?=[^\u4e00-\u9fff])|(?<= ){TEXT_MARK}[ye](?= +[-\d\\(]| +[a-z] ?=)",
            " and ",
        ),
        # Calculator style
        (r"\b(?:np|numpy|math)\.(?=[a-z])", ""),
        (rf"{_WORD_START}({FUNCTIONS})(?=\s*[(\\{{^_\d]| [a-z]\b)(?<!\d min)", r"\\\1"),
        (rf"{_WORD_START}pi{_END}", r"\\pi "),
        (rf"{_WORD_START}(?i:infinity|inf|oo){_END}", r"\\infty "),
        (r"\^\s*(-\s*(?:\d+|[a-zA-Z]))", r"^{\1}"),
        (r"(?<=[\d}])\.(?=\s*[/)\]}])", ""),
        (r"\s+", " "),
    ]
]
_TAKES_ARGUMENTS = re.compile(rf"\\(?:frac|binom){_END}|\\sqrt{_END}(?:\[[^\]]*\])?|\^(?=\s*\()")
_ONE_TOKEN = re.compile(r"\s*(\\[a-zA-Z]+|[^\s{}()])")
_RADICAND = re.compile(r"\s*(\d+(?:\.\d+)?)")


@lru_cache(maxsize=16384)
def respell(answer: str) -> str:
    if answer.isascii() and answer.isdigit():
        return answer
    text = _EATEN_BACKSLASH.sub(lambda match: "\\" + _EATEN_LETTER[match[0]], answer)
    if "\\begin" not in text:  # there, two backslashes end a row
        text = re.sub(r"\\\\(?=[a-zA-Z])", r"\\", text)
    has_cross_products = bool(_NOT_SCALARS.search(text))
    text = _unwrap_text(_from_unicode(text))
    if has_cross_products:
        text = _CROSS.sub(r"\\cross ", text)
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    return _brace_arguments(text).strip().removesuffix(".").strip()


def unmarked(text: str) -> str:
    return text.replace(TEXT_MARK, "")


def compact(text: str) -> str:
    """Remove the spaces and braces that change nothing in respelled text. Equal results are equal answers."""
    text = re.sub(r"(?<![\d.]) | (?![\d.])", "", unmarked(text))
    return re.sub(r"([\^_])\{(\w)\}(?!\d)", r"\1\2", text)


def _from_unicode(text: str) -> str:
    if text.isascii():
        return text
    text = _SUPERSCRIPTS.sub(lambda match: "^{" + unicodedata.normalize("NFKC", match[0]) + "}", text)
    text = _SUBSCRIPTS.sub(lambda match: "_{" + unicodedata.normalize("NFKC", match[0]) + "}", text)
    text = re.sub("(?<=[①-⑳])(?=[①-⑳])", ", ", text)
    return "".join(map(_from_character, unicodedata.normalize("NFC", text)))


def _from_character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    plain = unicodedata.normalize("NFKC", character)
    if "\N{FRACTION SLASH}" in plain:
        return "\\frac{" + plain.replace("\N{FRACTION SLASH}", "}{") + "}"
    if plain != character:
        return "".join(map(_from_character, plain))
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, "")):
        name = greek[2].replace("LAMDA", "LAMBDA")
        return f"\\{name.lower() if greek[1] == 'SMALL' else name.title()} "
    return character


def _unwrap_text(text: str) -> str:
    for command in reversed(list(_TEXT_COMMAND.finditer(text))):  # inner ones first
        end = group_end(text, command.end())
        if end is None:
            continue
        before, content = text[: command.start()], text[command.end() : end]
        if command[1] not in _STYLE_ONLY and content not in ("e", "i"):
            content = re.sub(rf"(?<![\\{TEXT_MARK}])(?<![^\W\d_])(?=[^\W\d_])", TEXT_MARK, content)
        if before.endswith(("_", "^")):
            content = "{" + content + "}"
        elif before[-1:].isalpha():
            content = " " + content
        text = before + content + text[end + 1 :]
    return text


def _brace_arguments(text: str) -> str:
    r"""`\frac12`, `\sqrt2`, `\sqrt(2)` and `10^(-3)` get the braces that the parser needs."""
    for command in reversed(list(_TAKES_ARGUMENTS.finditer(text))):
        position, arguments = command.end(), []
        takes_two = command[0] in (r"\frac", r"\binom")
        for _ in range(1 + takes_two):
            found = _argument(text, position, takes_two)
            if found is None:
                break
            arguments.append("{" + found[0] + "}")
            position = found[1]
        text = text[: command.end()] + "".join(arguments) + text[position:]
    return text


def _argument(text: str, position: int, single_digits: bool) -> tuple[str, int] | None:
    """Return the argument at `position`, and where it ends."""
    start = len(text) - len(text[position:].lstrip())
    if text.startswith(("{", "("), start):
        braced = text if text[start] == "{" else text.translate(str.maketrans("()", "{}"))
        end = group_end(braced, start + 1)
        return None if end is None else (text[start + 1 : end], end + 1)
    token = (not single_digits and _RADICAND.match(text, position)) or _ONE_TOKEN.match(text, position)
    return (token[1], token.end()) if token else None
