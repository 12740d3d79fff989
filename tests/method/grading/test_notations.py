"""One table per kind of notation. In a line, `==` joins answers that are equal, and `=/=` two that are not."""

from itertools import combinations

import pytest

from diagevo import answers_equal
from diagevo.method.grading.sandbox import abandoned_comparisons

TABLES = {
    "fractions and decimals": r"""
        0.5 == \frac{1}{2} == 1/2 == \dfrac12 == .5 == 0.50 == \frac 1 2 == 2/4 == ½ == \tfrac{1}2
        -0.75 == -\frac{3}{4} == \frac{-3}{4} == \frac{3}{-4} == -(3/4) == -3./4
        1\frac{4}{5} == 1 4/5 == 1.8 == \frac95 == 1⅘
        -2\frac{1}{2} == -2.5
        0.\overline{3} == 1/3 == 0.333... == 0.3\overline{3}
        1.1\overline{6} == 7/6
        007 == 7 == +7 == 7.0 == 7. == seven == \textbf{7} == **7** == $7$ == \(7\) == {7}
        twenty-one == 21 == 21st == 21^{\text{st}}
        0.05 == 0.04999999999999999
        2(3) == 6 == (2)(3) == 2 \times 3 == 2*3
        2\binom{4}{2} == 12
        3 + 4 = 7 == 7
        3 + 4 = 8 =/= 8
        2(3) =/= 5
        1 2 =/= 3
        1 2 =/= 12
        1 2 =/= 2
        1 =/= -1
        1/0 =/= 2/0
        1\frac{1}{2} =/= \frac{1}{2}
        2\frac{\pi}{3} =/= 2 + \frac{\pi}{3}
        0.0000001 =/= 0.0000002
        0.0000001 =/= 0
        100000000000000000001 =/= 100000000000000000000.0
        2^{1009} =/= 2^{1009} + 1
        5!! =/= 120!
        one half =/= 1
        two thirds =/= 2
        twenty-one =/= 20
    """,
    "rounding": r"""
        6.67 == \frac{20}{3}
        0.333 == 1/3
        0.666666 == 2/3
        66.7\% == 2/3
        1.414 == \sqrt{2}
        \frac{20}{3} \approx 6.67 == 20/3
        x \approx 1.5 == 1.5
        0.33 =/= 1/3
        0.666 =/= 2/3
        3.14 =/= \pi
        33.3 =/= 100/3
        1.00 =/= \frac{1000}{1001}
        2.653 =/= 2.65
        1.05 \times 10^6 =/= 2^{20}
        5 \approx 7 =/= 7
    """,
    "thousands": r"""
        1,000 == 1000.0 == 1{,}000 == 1,\!000 == 1\,000 == 1 000 == 10^3
        11,\! 111,\! 100 == 11111100 == 11,111,100
        -1,234.5 == -1234.5
        \frac{1,000}{3} == 1000/3
        1.5 million == 1,500,000 == 1.5 \text{ million}
        100,200 == 100, 200
        (3,331) == (3, 331)
        (1,000, 2,000) == (1000, 2000)
        3{,}5 == 3.5
        100,200 =/= 200,100
        1,000 =/= 1, 0
        1,000 =/= 1
        3,5 =/= 35
        3,5 =/= 3.5
        (3,331) =/= 3331
        5 \text{ million} =/= 5
    """,
    "units": r"""
        5 == 5 cm == 5cm == 5\text{ cm} == 5\,\mathrm{cm} == 5 centimeters == 5 \text{ centimetres}
        6 == 6 \text{ cm}^2 == 6 square centimeters == 6 cm² == 6 \mbox{ sq. cm} == 6\mathrm{~cm}^{2}
        9 == 9 apples == 9 (apples) == 9 \text{ red apples}
        3 == 3 m/s == 3 \text{ m/s} == 3 meters per second == 3\,\frac{\text{m}}{\text{s}}
        60 mph == 60 miles per hour == 60
        5 m == 5 \text{ m} == 5 meters
        5 min == 5 minutes == 5
        288 (t-shirts) == 288
        2\sqrt{3} \text{ inches} == \sqrt{12}
        \frac{41}{12} km == \frac{41}{12}
        90^\circ == 90 == 90° == 90 \text{ degrees} == 90^{\circ}
        90^\circ == \frac{\pi}{2} == \pi/2 \text{ radians}
        30^\circ 30' == 30.5^\circ
        20^\circ\text{C} == 20 == 20 degrees Celsius
        \sin 30^\circ == 1/2
        204_5 == 204_{5} == 204
        5 cm =/= 5 km
        5 \text{ m} =/= 5 \text{ s}
        5 \text{ cm} =/= 5 \text{ cm}^2
        5 km =/= 5 km/h
        5 apples =/= 5 oranges
        20^\circ\text{C} =/= 20^\circ\text{F}
        90^\circ =/= 90 \text{ radians}
        204_5 =/= 204_6
        2m =/= 2
        2 n =/= 2
        2 ab =/= 2
        4 abc =/= 4
        2 mgh =/= 2
        2 + 3h =/= 5
        \text{2x} =/= 2
        2\mathrm{i} =/= 2
        2\mathrm{e} =/= 2
        2 pi =/= 2
        5 squared =/= 5
        5 \text{ or more} =/= 5
        5 \text{ is wrong} =/= 5
        \text{not } 5 =/= 5
        at least 5 =/= 5
        n \text{ even} =/= n
        2 hours 30 minutes =/= 2
    """,
    "currency and percent": r"""
        \$18 == 18 == $18 == 18 \text{ dollars} == \$18.00 == 18 USD
        \$32,\!348 == 32348
        -\$5 == -5
        €5 == 5 euros == 5
        \$1.5 \text{ million} == 1500000
        25\% == 25 == 25% == 25 percent == 25 \text{ \%}
        25\% == 0.25 == \frac14
        33\frac{1}{3}\% == 1/3
        \$5 =/= 5 \text{ cents}
        \$5 =/= €5
        \$25 =/= 25\%
        25\% =/= 0.25\%
        25\% =/= 2.5
    """,
    "scientific notation": r"""
        1.1 \times 10^{-3} == 0.0011 == 1.1e-3 == 1.1E-03 == 1.1 \cdot 10^-3 == 1.1 × 10⁻³ == 1.1 x 10^(-3)
        4.5e33 == 45 \times 10^{32} == 4.5 \times 10^{33} \text{ erg/s}
        1.0 \times 10^{-7} =/= 0.0000002
        1.6 \times 10^{-19} =/= 3.2 \times 10^{-19}
        1e-30 =/= 0
        e^{-90} =/= e^{-91}
        \sqrt{2} \cdot 10^{-40} =/= \sqrt{3} \cdot 10^{-40}
    """,
    "radicals and expressions": r"""
        2\sqrt{2} == \sqrt{8} == 2\sqrt2 == 2√2 == sqrt(8) == 2^{3/2} == \frac{4}{\sqrt 2} == 2*sqrt(2)
        \sqrt[3]{-8} == -2
        \sqrt{3 + 2\sqrt{2}} == 1 + \sqrt{2}
        \frac{\pi}{2} == \pi/2 == π/2 == pi/2 == 0.5\pi
        (x+1)^2 == x^2+2x+1 == x**2 + 2*x + 1 == x² + 2x + 1
        xy == yx == x \cdot y
        \frac{abc}{4R} == \frac{cba}{4R}
        n(n+1) == n^2 + n == (n+1)[n]
        (1+i)^2 == 2i
        \frac{1}{2}\sin 2x == \sin x \cos x == sin(x) cos(x)
        \ln 8 == 3\ln 2 == \ln(8)
        \log_2 8 == 3
        e^{2t} == \exp(2t) == \mathrm{e}^{2t}
        \binom{n}{2} == \frac{n(n-1)}{2}
        \lfloor n/2 \rfloor + 1 == 1 + \left\lfloor \frac{n}{2} \right\rfloor == ⌊n/2⌋ + 1
        \sqrt{x^2} == |x|
        \theta + \alpha == α + θ
        \infty == +\infty == ∞ == infinity
        \frac{\pi}{6} + k\pi, k \in \mathbb{Z} == \frac{\pi}{6} + \pi n
        2\sqrt{3} =/= 2\sqrt{5}
        \sqrt{x^2} =/= x
        \sqrt{(x-100)^2} =/= 100 - x
        3s + 1 =/= 3t + 1
        R^2 =/= r^2
        \log 2 =/= \ln 2
        \lfloor n/100 \rfloor =/= \lfloor n/200 \rfloor
        f(x+y) =/= f(x) + f(y)
        f'(x) =/= f(x)
        e^T =/= e
        \frac{dx}{dt} =/= \frac{dy}{dt}
        \infty =/= -\infty
        x_1 =/= x_2
        a_12 =/= 2a_1
        (x+1)' =/= x+1
    """,
    "ratios and times": r"""
        3:4 == 3/4 == 6:8 == 0.75
        1:2:3 == 1 : 2 : 3
        4:30 \text{ p.m.} == \text{4:30 p.m.} == 4:30 PM == 16:30
        4:30 pm == 4:30
        5 pm == 5:00 p.m.
        3:4 =/= 4:3
        1:2:3 =/= 1:3:2
        3:45 =/= 1:15
        4:30 am =/= 4:30 pm
        4:30 =/= 16:30
    """,
    "lists, sets and tuples": r"""
        1, 2 == 2,1 == \{1, 2\} == \{2, 1\} == 1 \text{ and } 2 == 2 or 1 == {1, 2} == $1$, $2$
        \pm 2 == 2, -2 == ±2 == x = \pm 2
        1 \pm \sqrt{5}, -2 == \{-2, 1 - \sqrt5, 1 + \sqrt5\}
        \{5\} == 5
        \emptyset == \{\} == ∅ == \varnothing == \text{no solution}
        (1, 2) == \left( 1, \frac{4}{2} \right) == \langle 1, 2 \rangle == 1, 2
        (1, 2, 3) == [1, 2, 3]
        (1,2),(3,4) == \{(3, 4), (1, 2)\} == (3, 4) \text{ and } (1, 2)
        (1, 2) =/= (2, 1)
        (1, 2) =/= 2, 1
        (1, 2) =/= \{1, 2\}
        (1, 2) =/= (1, 2, 3)
        1, 2 =/= 1
        1, 2 =/= 2
        1, 1, 2 =/= 1, 2, 2
        \pm 2 =/= 2
        (\pm 1, \pm 2) =/= (1, 2), (-1, -2)
        (1,2),(3,4) =/= (1,4),(3,2)
        1, 2; 3, 4 =/= 1, 3; 2, 4
        4 \text{ cats}, 6 \text{ dogs} =/= 6 \text{ cats}, 4 \text{ dogs}
    """,
    "intervals": r"""
        (3, 4] == 3 < x \le 4 == 4 \geq x > 3 == \{x \mid 3 < x ≤ 4\} == x \in (3, 4] == x > 3 \text{ and } x <= 4
        [0, \infty) == x \geqslant 0 == 0 \le x == [0, +∞) == \{x \in \mathbb{R} : x \ge 0\}
        (-1, 1) == \{x|-1<x<1\} == -1 < x < 1
        (-\infty, 2) \cup (3, \infty) == x < 2 \text{ or } x > 3 == (3, ∞) ∪ (-∞, 2) == (-inf, 2) U (3, inf)
        (-\infty, 0) \cup \{1\} == x < 0 \text{ or } x = 1
        x \neq 2 == (-\infty, 2) \cup (2, \infty) == \mathbb{R} \setminus \{2\} == \{x \mid x ≠ 2\}
        \mathbb{R} == (-\infty, \infty) == \text{all real numbers} == x \in ℝ
        x < a == a > x
        (1, 2) =/= [1, 2]
        (3, 4] =/= 3 \le x < 4
        x < 3 =/= x \le 3
        x < 3 =/= x > 3
        x < 3 =/= y < 3
        x < 3 =/= 3
        x \neq 2 =/= 2
        x \neq 2 =/= x = 2
        1 < x < 2 =/= 1, 2
        x \in (1, 2) =/= 1, 2
        x > 1 \text{ or } x < 3 =/= (1, 3)
        (0, 1) \cup (2, 3) =/= (0, 1), (2, 3)
        \{x \in \mathbb{Z} \mid 1 < x < 4\} =/= (1, 4)
    """,
    "matrices": r"""
        \begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} == \begin{bmatrix}1&2\\3&4\\\end{bmatrix} == [[1, 2], [3, 4]]
        \begin{pmatrix} 1/2 \\ -1 \end{pmatrix} == (0.5, -1) == \frac{1}{2}\begin{pmatrix} 1 \\ -2 \end{pmatrix}
        \left[\begin{array}{cc} a & b \end{array}\right] == \begin{bmatrix} a & b \end{bmatrix}
        \begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} =/= \begin{pmatrix} 1 & 3 \\ 2 & 4 \end{pmatrix}
        \begin{pmatrix} 1 & 2 \end{pmatrix} =/= \begin{pmatrix} 1 \\ 2 \end{pmatrix}
        \begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} =/= (1, 2, 3, 4)
        \begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} =/= \begin{vmatrix} 1 & 2 \\ 3 & 4 \end{vmatrix}
    """,
    "names and equations": r"""
        x = 3 == 3 == x=\frac{6}{2} == \text{The answer is } 3
        \angle ABC = 30^\circ == 30
        \text{Area} = 12 == 12
        a_n = 2^n == 2^{n}
        x = 1, y = 2 == y = 2, x = 1 == (x, y) = (1, 2) == (1, 2)
        x = 1 \text{ or } x = 2 == x = 2, 1 == 2, 1 == x_1 = 1, x_2 = 2
        x = y = 1 == 1
        f(z) = 2z == f(x) = 2x == f(x) = 2x \text{ for all } x
        y = 2x + 3 == 2x - y + 3 = 0 == 2y = 4x + 6
        x + y < 1 == 2 > 2x + 2y
        x = 3 =/= y = 3
        x = 1, y = 2 =/= x = 2, y = 1
        x = 1, y = 2 =/= x = 3, y = 2
        x = 1, y = 2 =/= 2
        x = 1, y = 2 =/= 2, 1
        x = 1, y = 2 \text{ or } x = 3, y = 4 =/= x = 1, y = 4 \text{ or } x = 3, y = 2
        x^2 = 4 =/= 4
        x + y = 0 =/= 0
        x + y = 0 =/= x - y = 0
        x + y < 1 =/= x + y > 1
        f(x) = 1 \text{ for all } x > 0 =/= f(x) = 1 \text{ for all } x < 0
    """,
    "choices and words": r"""
        B == (B) == \text{(B)} == B) == B. == \textbf{(B)} == b == (b) == Option B
        \textbf{(B)}\ 12 == B
        (B) 12 == 12
        B. Paris == \text{Paris}
        A, C == (C), (A)
        \text{Yes} == yes == Yes. == YES
        \text{the ellipse} == Ellipse
        New York == \text{new york}
        B =/= C
        (B) 12 =/= (C) 12
        (B) 12 =/= (B) 13
        (A) \text{ or } (B) =/= A
        listen =/= silent
        on =/= no
        \text{odd} =/= \text{not odd}
        Vendor 2 =/= 2
        Rug A =/= Rug B
        N =/= n
        是 =/= 否
    """,
}


def cases(sign):
    lines = [(kind, line.strip()) for kind, table in TABLES.items() for line in table.strip().splitlines()]
    return [pytest.param(line.split(sign), id=f"{kind}: {line[:40]}") for kind, line in lines if sign in line]


@pytest.fixture(autouse=True)
def every_comparison_is_decided():
    before = abandoned_comparisons()
    yield
    assert abandoned_comparisons() == before


@pytest.mark.parametrize("spellings", cases(" == "))
def test_equal(spellings):
    assert [(a, b) for a, b in combinations(spellings, 2) if not (answers_equal(a, b) and answers_equal(b, a))] == []


@pytest.mark.parametrize("pair", cases(" =/= "))
def test_unequal(pair):
    assert not answers_equal(*pair)
    assert not answers_equal(*reversed(pair))


def test_nothing_equals_nothing():
    assert not answers_equal("", "")
    assert not answers_equal("$ $", " ")


def test_backslashes_that_a_string_literal_ate_are_restored():
    assert answers_equal("\frac{1}{2} \times 3", "1.5")
