"""Reads a respelled answer into its form, from the loosest notation (lists) to the tightest (brackets)."""

import math
import re
from dataclasses import replace

from diagevo.tasks.grading import ranges
from diagevo.tasks.grading.forms import Choice, Form, Matrix, Named, Ordered, Qualified, Relation, Unordered
from diagevo.tasks.grading.quantities import is_date_or_range
from diagevo.tasks.grading.spelling import FUNCTIONS, TEXT_MARK, compact, unmarked
from diagevo.tasks.grading.syntax import enclosed, outermost, split
from diagevo.tasks.grading.units import looks_like_word


def _phrase(pattern: str) -> str:
    r"""Return a pattern for these words, whether or not they stood in a \text{}."""
    return rf"(?<![\\\w]){TEXT_MARK}?(?i:{pattern.replace(' ', f' {TEXT_MARK}?')})(?!\w)"


_END = r"(?![a-zA-Z])"
_FILLERS = "(?:the )?(?:final )?answer(?: is)?|only|exactly|about|approximately|there (?:are|is)"
_FILLER = re.compile(rf"(?:{_phrase(_FILLERS)}:?|\\approx|=) ?")
_CHOICE = re.compile(
    r"(?i:option |choice )?(?:\((?P<a>[A-Ja-j])\)|\[(?P<b>[A-J])\]|(?P<c>[A-J])\))"
    r"|(?i:option|choice) (?P<d>[A-J])"
    r"|(?:\((?P<e>[A-J])\)[.:]?|(?P<f>[A-J])[.)]) (?![-+/=^] |(?:and|or) )(?P<content>.+)"
)
_KINDS = "(?:integer|(?:real )?constant|real number)"
_PARAMETER = re.compile(
    rf",? ?\(?(?:{_phrase('where|with|for(?: any| some| all)?')} |\\forall ?)?"
    rf"(?:(?P<a>[kmnt]|\\xi) *\\in ?\\mathbb\{{Z\}}|(?P<b>[cC]) *\\in ?\\mathbb\{{[RZ]\}}"
    rf"|{_phrase(f'(?:an? )?(?:arbitrary )?{_KINDS}s? (?P<c>[abcCkmnt])')}"
    rf"|{_phrase(f'(?P<d>[abcCkmnt]) is (?:an?|any)(?: arbitrary)? {_KINDS}')})\)?$"
)
_QUANTIFIER = rf"{_phrase('for (?:all|any|every)')}|\\forall"
_QUANTIFIED = re.compile(rf", ?(?={_QUANTIFIER})")
_SIGN = rf"[=<>]|\\(?:le|ge|ne|approx){_END}"
_REVERSED = {">": "<", r"\ge": r"\le"}
_SYMBOL = rf"(?:\\(?!(?:pi|infty|{FUNCTIONS}){_END})[a-zA-Z]+|[a-zA-Z])(?:_(?:\w|\{{[^=]*?\}}))?'*"
_POINT = r"[A-Z](?:_\d|')?"
_VARIABLE = re.compile(_SYMBOL)
_NAME = re.compile(
    rf"{_SYMBOL}(?:\((?:\w+|\\[a-z]+)(?:,\w+)*\))?"  # x, a_n, f(x), T(10)
    rf"|\\angle[\w{{}}']+|(?:{_POINT}){{2,4}}|\\(?:vec|hat|bar|overline|overrightarrow)\{{[\w']+\}}"
    rf"|\[(?:{_POINT}){{3,}}\]"  # an area
    # A length or a size. That of a plain variable, as in |x| = 4, is an equation with two solutions.
    rf"|\|(?:(?:{_POINT})+|\\(?:vec|overline|overrightarrow)\{{[\w']+\}})\||\\\|[^|]+\\\|"
)
_SEGMENT = re.compile(rf"\|?(?:\\overline\{{|(?<=\|)\\(?:vec|overrightarrow)\{{)?({_POINT})({_POINT})\}}?\|?")
_SYSTEM = re.compile(r"(?:\\\{ ?)?\\begin\{(?:cases|aligned|array\}\{[lc ]+)\}(.*)\\end\{\w+\}")
_WORDS = rf"(?:{TEXT_MARK}?[a-zA-Z]+ )"
# "The largest value is 5" names a value, and "There are 5" gives one.
_SENTENCE = re.compile(rf"({_phrase('the')} {_WORDS}{{1,8}}?|[a-zA-Z] ){_phrase('is|are|equals')} (.+)")
_WINS = "(?:will |can )?(?:always )?wins?|has a winning strategy|is (?:right|correct)"
_REMARK = re.compile(
    rf"(?P<verdict>{_phrase('yes|no')})[,.] (?P<why>{_WORDS}{{2}}.*)"
    rf"|(?P<who>{_WORDS}{{1,4}}?){_phrase(_WINS)}"
)
_REALS = re.compile(r"\\mathbb\{R\}|(?i:(?:the )?(?:set of )?(?:all|any) real(?: number)?s?)")
_MATRIX = re.compile(
    r"(?P<factor>.*?)[(\[]? ?\\begin\{(?:[pb]?matrix\}|array\}\{[clr ]+\})(?P<body>.*?)\\end\{\w+\} ?[)\]]?"
)


def read(text: str) -> Form:
    text = text.strip()
    while (filler := _FILLER.match(text)) and filler.end() < len(text):
        text = text[filler.end() :]
    readers = (
        _choice,
        _with_parameter,
        _system,
        _with_remark,
        _list_of_answers,
        _qualified,
        _membership,
        _relation,
        _labelled,
        _point,
        _set_operation,
        _matrix,
        _bracketed,
        _plus_minus,
    )
    return next((form for reader in readers if (form := reader(text)) is not None), text)


def _choice(text: str) -> Form | None:
    match = _CHOICE.fullmatch(unmarked(text))
    if not match or len(re.findall(r"\(?\b[A-J]\)", match[0])) > 1:  # several choices are a list
        return None
    letter = next(match[group] for group in "abcdef" if match[group])
    # The content is read from the marked text, where a unit is still one. It follows the first space.
    return Choice(letter.upper(), read(text.partition(" ")[2]) if match["content"] else None)


def parameter_of(text: str) -> str | None:
    """Return the parameter that a closing remark declares, as in "for some integer t"."""
    match = _PARAMETER.search(text)
    return match[match.lastgroup] if match and match.lastgroup else None


def _with_parameter(text: str) -> Form | None:
    """Read an answer without its closing remark that a parameter is any integer or constant."""
    match = _PARAMETER.search(text)
    return read(text[: match.start()]) if match and match.start() > 0 and text[match.start() - 1] != "(" else None


def _system(text: str) -> Form | None:
    """Read equations that stand under one brace, or the cases of a function."""
    if not (match := _SYSTEM.fullmatch(text)):
        return None
    rows = [re.sub(r"& ?=", "=", row).strip(" ,.&") for row in split(r"\\\\", match[1])[0] if row]
    if not all(re.search(_SIGN, row) for row in rows):
        return None
    if not any("&" in row for row in rows):
        return read(", ".join(rows))
    cases = [[re.sub(_phrase("if|for|when"), "", cell).strip(" ,") for cell in row.split("&")] for row in rows]
    return Unordered("conditions", tuple(Ordered("&", tuple(map(read, case))) for case in cases))


def _with_remark(text: str) -> Form | None:
    """Read "Yes, it can" and "Ana wins" as what a short answer would give."""
    if not (match := _REMARK.fullmatch(text)) or re.search(_phrase("not|never|no|yes"), match["who"] or ""):
        return None
    return Qualified(match["verdict"] or match["who"].strip(), compact(match["why"] or "wins").casefold())


def _list_of_answers(text: str) -> Form | None:
    text = _QUANTIFIED.sub(" ", text)
    either, both = rf",? ?{_phrase('or')}|\\(?:lor|vee){_END}", rf",? ?{_phrase('and')}|\\(?:land|wedge){_END}|,|&"
    for pattern in (";", either, both):
        parts, _ = split(pattern, text)
        if len(parts) > 1 and all(parts):
            items = [read(part) for part in parts]
            if pattern == ";":  # it separates solutions, whose own items keep their order
                items = [Ordered("()", _expanded(item)) if _is_list(item) else item for item in items]
            return _gather(items, alternatives=pattern != both)
    return None


def _is_list(form: Form) -> bool:
    return isinstance(form, Unordered) and form.kind == "list"


def _gather(items: list[Form], alternatives: bool) -> Form:
    if remarks := [item.remark for item in items if isinstance(item, Qualified)]:
        bare = [item.value if isinstance(item, Qualified) else item for item in items]
        return Qualified(_gather(bare, alternatives), ",".join(dict.fromkeys(remarks)))
    named = [item for item in items if isinstance(item, Named)]
    values = [item.value if isinstance(item, Named) else item for item in items]
    names = [name for item in named for name in item.names]
    if isinstance(items[0], Named) and len({item.names for item in named}) == 1:  # x = 1, x = 2; or x = 1, 2
        return Named(items[0].names, _gather(values, alternatives))
    if len(named) == len(items) == len(set(names)) == len(names) and not alternatives:  # x = 1, y = 2
        order = sorted(names) if set(names) <= set("xyz") else names  # coordinates have an order of their own
        return Named(tuple(order), Ordered("()", tuple(values[names.index(name)] for name in order)))
    if any(map(ranges.is_range, items)):
        return ranges.union(items) if alternatives else ranges.intersection(items)
    return Unordered("list", tuple(part for item in items for part in _expanded(item)))


def _qualified(text: str) -> Form | None:
    remark = next(outermost(_QUANTIFIER, text), None)
    if remark is None or remark.start() == 0:
        return None
    return Qualified(read(text[: remark.start()]), compact(re.sub(r"\b[a-z]\b", "", text[remark.end() :])))


def _names(text: str) -> tuple[str, ...] | None:
    whole = enclosed(text)
    parts = [compact(part) for part in (split(",", whole[1])[0] if whole and whole[0] == "(" else [text])]
    is_name = (_NAME.fullmatch(part) or (part.isalpha() and looks_like_word(part)) for part in parts)
    return tuple(map(_canonical, parts)) if all(is_name) else None


def _canonical(name: str) -> str:
    """A length has one name, whichever end comes first and whether or not it has bars."""
    return "".join(sorted(segment.groups())) if (segment := _SEGMENT.fullmatch(name)) else name


def _membership(text: str) -> Form | None:
    parts, signs = split(rf"\\(?:not)?in{_END}", text)
    if len(parts) != 2 or not (names := _names(parts[0])):
        return None
    value = read(parts[1])
    if isinstance(value, Ordered) and len(value.items) == 2 and len(names) == 1:
        value = replace(value, is_interval=True)
    return Named(names, value if signs == [r"\in"] else Unordered("excluded", ranges.members(value)))


def _relation(text: str) -> Form | None:
    sides, signs = split(_SIGN, text)
    if len(sides) < 2 or not all(sides):
        return None
    if signs[-1] == r"\approx" and not _names(sides[-2]):  # the exact value stands before its approximation
        return read(text[: text.rindex(r"\approx")])
    signs = ["=" if sign == r"\approx" else sign for sign in signs]
    if all(sign in _REVERSED for sign in signs):
        relation = Relation(tuple(_REVERSED[sign] for sign in reversed(signs)), tuple(reversed(sides)))
    else:
        relation = Relation(tuple(signs), tuple(sides))
    if set(signs) == {"="}:
        return _assignment(relation) or relation
    return _range(relation, sides[0]) or _distance(relation) or relation


def _assignment(relation: Relation) -> Named | None:
    *left, value = relation.sides
    names = [_names(side) for side in left]
    if not names[0]:
        return None
    if all(names):  # x = y = 1 names one value twice
        return Named(names[0] if len(names) == 1 else ("=".join(sorted(map(compact, left))),), read(value), relation)
    return Named(names[0], Relation(relation.signs[1:], relation.sides[1:]), relation)


def _range(relation: Relation, written_first: str) -> Named | None:
    signs, sides = relation.signs, relation.sides
    variables = [side for side in sides if _VARIABLE.fullmatch(compact(side)) and compact(side) != "e"]
    name = sides[1] if len(sides) == 3 else written_first if written_first in variables else next(iter(variables), "")
    if name not in variables or len(sides) > 3:
        return None
    position = sides.index(name)
    bounds = " ".join((*sides[:position], *sides[position + 1 :]))
    if compact(name) in re.findall(rf"{_SYMBOL}|\\[a-zA-Z]+", bounds):  # the t of \sqrt is no variable
        return None
    if signs == (r"\ne",):
        return Named((compact(name),), Unordered("excluded", ranges.members(read(sides[1 - position]))), relation)
    if not set(signs) <= {"<", r"\le"}:
        return None
    low, opener = (sides[position - 1], signs[position - 1]) if position else (ranges.LOWEST, "<")
    high, closer = (sides[position + 1], signs[position]) if position < len(signs) else (ranges.HIGHEST, "<")
    brackets = ("(" if opener == "<" else "[") + (")" if closer == "<" else "]")
    return Named((compact(name),), ranges.interval(low, high, brackets), relation)


def _distance(relation: Relation) -> Named | None:
    """Read |x| < 2 as the interval around zero."""
    name = re.fullmatch(r"\|([a-y])\|", compact(relation.sides[0]))
    if not name or relation.signs not in (("<",), (r"\le",)) or name[1] in re.sub(r"\\[a-z]+", "", relation.sides[1]):
        return None
    bound, brackets = relation.sides[1], "()" if relation.signs == ("<",) else "[]"
    return Named((name[1],), ranges.interval(f"-({bound})", bound, brackets), relation)


def _point(text: str) -> Form | None:
    """Read a point with its name, as in P(1, 2). C and P with whole numbers that descend may also count choices."""
    match = re.fullmatch(rf"({_POINT}) ?(\(.+,.+\))", text)
    counts = re.fullmatch(r"[CP]\((\d+|n),(\d+|[kr])\)", compact(text))
    is_count = counts and (not (counts[1] + counts[2]).isdigit() or int(counts[1]) > int(counts[2]))
    return Named((match[1],), read(match[2])) if match and enclosed(match[2]) and not is_count else None


def _labelled(text: str) -> Form | None:
    """Read a label such as "Ana: 7", or a ratio such as 1 : 2 : 3. A ratio of two is a quantity."""
    if sentence := _SENTENCE.fullmatch(text):
        name = compact(sentence[1])
        return Named((name if len(name) == 1 else name.casefold().removeprefix("the"),), read(sentence[2]))
    parts, _ = split(":", text)
    if len(parts) == 2 and re.fullmatch(r"[^\W\d]{3}[\w ]*", unmarked(parts[0])) and parts[1]:
        return Named((compact(parts[0]).casefold(),), read(parts[1]))
    if (
        len(parts) > 2
        and all(re.fullmatch(r"[1-9]\d*", part) for part in parts)
        and len(parts[-1]) + len(parts[-2]) != 4
    ):
        divisor = math.gcd(*map(int, parts))  # with two digits twice, it may be a time
        parts = [str(int(part) // divisor) for part in parts]
    return Ordered(":", tuple(parts)) if len(parts) > 2 and not is_date_or_range(text) else None


def _set_operation(text: str) -> Form | None:
    if _REALS.fullmatch(unmarked(text)):
        return ranges.REALS
    parts, _ = split(rf"\\cup{_END}", text)
    if len(parts) > 1:
        return ranges.union([read(part) for part in parts])
    parts, _ = split(rf"\\setminus{_END}|-(?= ?\\\{{)", text)
    if len(parts) != 2 or not isinstance(whole := read(parts[0]), Ordered) or len(whole.items) != 2:
        return None
    excluded = Unordered("excluded", ranges.members(read(parts[1])))
    return excluded if whole == ranges.REALS else ranges.intersection([replace(whole, is_interval=True), excluded])


def _matrix(text: str) -> Form | None:
    match = _MATRIX.fullmatch(text)
    if not match or text.count(r"\begin") > 1 or re.search(r"\|$|\\det$|.[-+]$", match["factor"].strip()):
        return None
    factor = match["factor"].strip().removesuffix(r"\cdot")
    rows = [split("&", row)[0] for row in split(r"\\\\", match["body"])[0] if row]
    if factor:
        rows = [[rf"({'-1' if factor == '-' else factor})\cdot({entry})" for entry in row] for row in rows]
    return Matrix(tuple(map(tuple, rows)))


def _bracketed(text: str) -> Form | None:
    opener, content, closer = enclosed(text) or ("", "", "")
    if not content:
        return None
    if opener in ("{", r"\{"):
        return _set(content, is_certain=opener != "{")
    parts, _ = split("[,;]", content)
    brackets = {r"\langle\rangle": "()"}.get(opener + closer, opener + closer)
    if len(parts) == 1 or brackets not in ("()", "[]", "(]", "[)") or r"\pm" in content:
        return None
    items = [read(part) for part in parts]
    if all(isinstance(item, Named) for item in items):
        return _gather(items, alternatives=False)
    if brackets == "[]" and all(part.startswith("[") for part in parts):  # rows, as code writes them
        return Matrix(tuple(tuple(split(",", part[1:-1])[0]) for part in parts))
    if len(items) == 2:
        return ranges.pair(items[0], items[1], brackets)
    return Ordered("()" if brackets == "[]" else brackets, tuple(items))


def _set(content: str, is_certain: bool) -> Form:
    builder = re.fullmatch(rf"({_SYMBOL}) ?(?:\\in ?\\mathbb\{{R\}})? ?(?:\||:|\\mid{_END})(.+)", content)
    if builder:
        condition = read(re.sub(rf", ?{re.escape(builder[1])} ?\\in ?\\mathbb\{{R\}}$", "", builder[2]))
        if isinstance(condition, Named) and condition.names == (compact(builder[1]),):
            return condition.value
        return rf"\{{{content}\}}"
    parts, _ = split("[,;]", content)
    if len(parts) == 1 and not is_certain:  # LaTeX's own braces
        return read(content)
    return Unordered("set", tuple(item for part in parts for item in _expanded(read(part))))


def _expanded(form: Form) -> tuple[Form, ...]:
    return ranges.members(form) if _is_list(form) else (form,)


def _plus_minus(text: str) -> Form | None:
    """Read each plus-minus sign as two values. Beside a minus-plus sign, it takes the opposite one."""
    signs = re.findall(rf"\\(pm|mp){_END}", text)
    if not 1 <= len(signs) <= 3:
        return None
    if set(signs) == {"pm"}:
        values = [re.sub(rf"\\pm{_END} ?", sign, text, count=1) for sign in "+-"]
    else:
        values = [re.sub(rf"\\mp{_END} ?", b, re.sub(rf"\\pm{_END} ?", a, text)) for a, b in ("+-", "-+")]
    return Unordered("list", tuple(item for value in values for item in _expanded(read(value))))
