"""One table per kind of notation. In a line, `==` joins answers that are equal, and `=/=` two that are not."""

from itertools import combinations

import pytest

from diagevo import answers_equal
from diagevo.tasks.grading.sandbox import abandoned_comparisons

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
    "decimal commas": r"""
        0{,}375 == 0.375 == 3/8
        1{,}375 == 1375
        1234{,}567 == 1234.567 == 1.234{,}567
        3{,}141\,592 == 3.141592
        1{,}00{,}000 == 100000
        2,05 == 2.05
        0{,}375 =/= 375
        0,375 =/= 375
        0,5 =/= 0,05
        1,5 =/= 1,05
        0,5 \text{ m} =/= 0,005 \text{ m}
        1234{,}567 =/= 1234567
        1{,}00{,}000 =/= 1
        \frac{1,5}{2} =/= \frac{15}{2}
    """,
    "scale words": r"""
        6 lakh == 600000 == 6 \text{ lakhs} == 60万 == 6 hundred thousand
        4\text{ bn} == 4 billion == 4 Milliarden == 40亿 == 4000 millones
        3\text{ dozen} == 36 == 3 dozen eggs
        6.0 blorp == 6 blorp
        1 apple == 1
        12 == 12 children
        12 == 12 baseball cards
        12 == 12 \text{ cards in total}
        6 lakh =/= 6
        6 \text{ kharab rupees} =/= 6
        6 blorp =/= 6
        4\text{ bn} =/= 4
        4 \text{ tn} =/= 4
        3\text{ dozen} =/= 3
        3 \text{ dozens} =/= 3
        3 docenas =/= 3
        2 gross =/= 2
        1 myriad =/= 1
        5 mil =/= 5
        5 miles de euros =/= 5000
        5\text{k} =/= 5
        \$5\text{M} =/= 5
        5 \text{ K dollars} =/= 5
        5 \text{ (in thousands)} =/= 5
        7 twelfths =/= 7
        4 tens =/= 4
        3万 =/= 3
        3千 =/= 3
        3个半 =/= 3
        30多个 =/= 30
        8折 =/= 8
        9 March =/= 9
        5 \text{ BC} =/= 5
    """,
    "the case of a unit": r"""
        5\text{ KM} == 5\text{ km} == 5 Km == 5
        5\text{ MW} == 5 MW == 5
        2 \text{ KG} == 2 kg
        3 \text{ k}\Omega == 3
        7 \text{ kN} == 7
        5\text{ mW} =/= 5\text{ MW}
        5 mW =/= 5 MW
        2\text{ Mb} =/= 2\text{ MB}
        2\text{ Mg} =/= 2\text{ mg}
        2\text{ Mm} =/= 2\text{ mm}
        2\text{ mS} =/= 2\text{ ms}
        2\text{ Nm} =/= 2\text{ nm}
        2\text{ mHz} =/= 2\text{ MHz}
        2\text{ meV} =/= 2\text{ MeV}
        2\text{ m}\Omega =/= 2\text{ M}\Omega
        2 kT =/= 2
    """,
    "dates and ranges": r"""
        2021-03-09 == 2021-3-9
        10-20 == 10 – 20 == 10-20 \text{ years}
        10 - 3 == 7
        3 - 5 = -2 == -2
        2021-03-09 =/= 2021-09-03
        2021-03-09 =/= 2009
        2021-03 =/= 2018
        03/09/2021 =/= 04/12/2021
        03/09 =/= 1/3
        10-20 =/= 20-30
        10-20 =/= -10
        3-1 =/= 4-2
        1.5–2.5 =/= 2.5–3.5
        10\%-20\% =/= 20\%-30\%
        \$10-\$20 =/= \$20-\$30
        3-5 \text{ hours} =/= 4-6 \text{ hours}
        9:00-10:00 =/= 9:10-20:00
    """,
    "cross products and angles": r"""
        \mathbf{u} \times \mathbf{v} == \mathbf{u}×\mathbf{v}
        a \times b == ba
        \angle ABC == \angle CBA == ∠ABC == m\angle ABC
        2\angle A_1BC == \angle CBA_{1} + \angle A_1BC
        \mathbf{u} \times \mathbf{v} =/= \mathbf{v} \times \mathbf{u}
        \mathbf{u} \times \mathbf{v} =/= \mathbf{u} \cdot \mathbf{v}
        \vec{a} \times \vec{b} =/= \vec{b} \times \vec{a}
        \hat{i} × \hat{j} =/= \hat{j} × \hat{i}
        \nabla \times F =/= \nabla \cdot F
        (1, 0, 0) \times (0, 1, 0) =/= (1, 0, 0) \cdot (0, 1, 0)
        A \times B =/= B \times A
        \overrightarrow{AB} =/= \overrightarrow{BA}
        \angle ABC =/= \angle BAC
        \angle ABC = 30^\circ =/= \angle BAC = 30^\circ
        \widehat{ABC} =/= \widehat{ACB}
        \angle 1 =/= \angle 2
    """,
    "named lengths and surds": r"""
        |PQ| = 4 == 4 == PQ = 4 == \overline{QP} = 4 == |\overrightarrow{PQ}| = 4
        |F_1F_2| = 2\sqrt{3} == \sqrt{12}
        |\vec{a}| = 5 == 5
        t \ge \sqrt{3} == [\sqrt{3}, \infty)
        -\sqrt{2} < r < \sqrt2 == (-\sqrt{2}, \sqrt{2}) == |r| < \sqrt{2}
        p \le \frac{\pi}{2} == (-\infty, \pi/2]
        x > 0 \text{ and } x \ne 1 == (0, 1) \cup (1, \infty) == (0, \infty) \setminus \{1\}
        |x| = 4 =/= 4
        |PQ| = 4 =/= |PR| = 4
        t \ge \sqrt{3} =/= (\sqrt{3}, \infty)
        t \ge \sqrt{t} =/= [\sqrt{t}, \infty)
    """,
    "other languages": r"""
        36 == 36\text{元} == 36元 == 36 yuan
        5 == 5个
        5 == 5个苹果
        12平方厘米 == 12 \text{ cm}^2 == 12 Quadratzentimeter == 12 centimètres carrés
        60千米/时 == 60 km/h
        3万元 == 30000
        5 Stunden == 5 heures == 5 horas == 5 ore == 5 часов == 5小时 == 5 hours
        20 Prozent == 20 pour cent == 20 por ciento == 0.2
        2, 5 == 2 \text{ 或 } 5 == 2或5 == 2 oder 5 == 2 \text{ ou } 5 == 2 \text{ o } 5 == 2 или 5 == 2和5 == 2 \text{ y } 5
        x < 1 \text{或} x > 2 == (-\infty, 1) \cup (2, \infty)
        5米 =/= 5千米
        5 Stunden =/= 5 Minuten
        2 或 5 =/= 2
        2y + 5 =/= 2, 5
    """,
    "other ways to say it": r"""
        xy = 6 == y = \frac{6}{x} == 6/x
        y = 2x + 1 == f(x) = 2x + 1
        \lceil n/2 \rceil == \lfloor (n+1)/2 \rfloor
        \left[\frac{n}{2}\right] == \lfloor n/2 \rfloor
        C_{n}^{2} == \binom{n}{2} == {n \choose 2}
        \operatorname{tg} x == \tan x
        (3t + 1, 2t) \text{ for some integer } t == (3k + 1, 2k)
        x^2 + C == x^2 + c
        \begin{cases} x = 1 \\ y = 2 \end{cases} == (1, 2) == y = 2, x = 1
        \begin{cases} x, & x \ge 0 \\ 0, & x < 0 \end{cases} == \begin{cases} 0 & \text{if } x < 0 \\ x & 0 \le x \end{cases}
        P(1, 2) == (1, 2)
        (\pm 1, \pm 2) == (1, 2), (1, -2), (-1, 2), (-1, -2)
        2:4:6 == 1:2:3
        ABD == A, B, D
        \text{The largest value is } 5 == 5
        \text{Yes, it is possible} == yes
        \text{Ana wins} == Ana
        \text{the second quadrant} == 2
        \frac12 \text{ or } 0.5 == 1/2
        Ana: 7, Ben: 3 == 3, 7
        0.866 == \frac{\sqrt3}{2}
        x^2 + y^2 = 1 =/= \sqrt{1 - x^2}
        2x = 4 =/= 2
        \lceil n/2 \rceil =/= \lfloor n/2 \rfloor + 1
        \lceil x/2 \rceil =/= \lfloor (x+1)/2 \rfloor
        \begin{cases} x, & x \ge 0 \\ 0, & x < 0 \end{cases} =/= \begin{cases} 0, & x \ge 0 \\ x, & x < 0 \end{cases}
        \text{The value is not } 5 =/= 5
        \text{Ana loses} =/= Ana
        \text{Ana never wins} =/= Ana
        yes, no, no =/= yes
        Ana: 7, Ben: 3 =/= Ana: 3, Ben: 7
        2:30:30 =/= 1:15:15
        2, 2 =/= 2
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
