import math
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from diagevo import answers_equal
from diagevo.tasks.grading.comparison import equivalent
from diagevo.tasks.grading.spelling import respell

PIECES = [
    *"0123,.()[]{}=<>+-/^_:;|&%!' xyeiA°√½",
    *(r"\frac", r"\sqrt", r"\text{", r"\pm ", r"\cup ", r"\in ", r"\infty", r"\{", r"\}", r"\\", r"\$", r"\le "),
    *(r"\begin{pmatrix}", r"\end{pmatrix}", r"\overline{3}", r"\approx ", " or ", " and ", " cm", " million", "000"),
]
noise = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
fractions = st.builds(Fraction, st.integers(-5000, 5000), st.integers(1, 40))


@st.composite
def spelled(draw, value):
    scale = draw(st.integers(1, 3))
    top, bottom = value.numerator * scale, value.denominator * scale
    bare = draw(st.sampled_from([f"{top}/{bottom}", rf"\dfrac{{{top:,}}}{{{bottom}}}", rf"{top} \div {bottom}"]))
    return draw(st.sampled_from(["{}", "${}$", "x = {}", r"{} \text{{ cm}}", r"\left( {} \right)"])).format(bare)


@given(noise, noise)
def test_any_text_gets_a_verdict_that_does_not_depend_on_the_order(a, b):
    # Below the public function, which sorts its arguments and hides a crash as an abandoned comparison.
    assert equivalent(respell(a), respell(b)) == equivalent(respell(b), respell(a))


@given(st.data(), fractions, fractions)
def test_spellings_of_fractions_are_equal_exactly_when_the_values_are(data, x, y):
    assert answers_equal(data.draw(spelled(x)), data.draw(spelled(x)))
    assert answers_equal(data.draw(spelled(x)), data.draw(spelled(y))) == (x == y)


@given(st.integers(1, 30), st.integers(2, 30), st.integers(1, 3000))
def test_radicals_are_equal_exactly_when_their_squares_are(outside, inside, other):
    radical, square = rf"{outside}\sqrt{{{inside}}}", outside * outside * inside
    assert answers_equal(radical, rf"\sqrt{{{square}}}")
    assert answers_equal(radical, rf"\sqrt{{{other}}}") == (square == other)
    assert answers_equal(radical, str(math.isqrt(square))) == (math.isqrt(square) ** 2 == square)


@given(st.lists(st.integers(-9, 99), min_size=3, max_size=5), st.randoms())
def test_order_matters_in_a_tuple_and_not_in_a_list(items, rng):
    shuffled = rng.sample(items, len(items))
    a, b = (", ".join(map(str, each)) for each in (items, shuffled))
    assert answers_equal(a, b)
    assert answers_equal(f"({a})", f"({b})") == (items == shuffled)
