import pytest

from diagevo import extract_answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"So \boxed{42}.", "42"),
        (r"\boxed{0}", "0"),
        (r"\boxed{\frac{1}{\sqrt{2}}}", r"\frac{1}{\sqrt{2}}"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"\boxed{\boxed{7}}", "7"),
        (r"\fbox{7}", "7"),
        (r"So $\boxed 5$.", "5"),
        # Several boxes: the last counts, unless they are the parts of one answer.
        (r"First \boxed{1}, no, \boxed { 2 }", "2"),
        (r"\boxed{1} and then \boxed{2}", "2"),
        ("\\[\\boxed{1}\\]\n\\[\\boxed{2}\\]", "2"),
        (r"The roots are $\boxed{2}$ and $\boxed{3}$.", "2, 3"),
        (r"Not \boxed{0}. It is \(\boxed{1}\), \(\boxed{2}\), or \(\boxed{3}\).", "1, 2, 3"),
        (r"$x = \boxed{2}$ or $x = \boxed{3}$", "2, 3"),
        (r"$x = \boxed{2}$ and $y = \boxed{2}$", "x = 2, y = 2"),
        (r"\boxed{4}, \boxed{4}", "4"),
        # The closing lines of GSM8K.
        ("So she makes 18.\nA: 18", "18"),
        ("So she makes 18.\r\n#### $1,800\r\n", "$1,800"),
        ("\\boxed{3}\nA: 18", "3"),
        ("A: 18\nOr is it?", None),
        ("Let us see.\n#### Step 3", None),
        ("Let us see.\n#### 3. Add the parts", None),
        # No answer.
        ("The answer is 5.", None),
        ("", None),
        (r"\boxed{}", None),
        (r"\boxed{\text{ }}", None),
        (r"\boxed{None}", None),
        (r"\boxed{...}", None),
        (r"Use \boxed for the answer", None),
        (r"\boxed{1} or rather \boxed{\frac{1}{", None),
        (r"\boxed{1} or rather \boxed", None),
    ],
)
def test_extract_answer(response, answer):
    assert extract_answer(response) == answer
