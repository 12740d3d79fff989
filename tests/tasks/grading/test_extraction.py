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
        ("The two solutions are:\n- $\\boxed{1}$\n- $\\boxed{6}$", "1, 6"),
        ("1. \\( x = \\boxed{1} \\),\n\n2. \\( y = \\boxed{6} \\)", "x = 1, y = 6"),
        (r"$x_{1} = \boxed{2}$; $x_{2} = \boxed{3}$", "x_{1} = 2, x_{2} = 3"),
        (r"It is $\boxed{2}$ cm or $\boxed{3}$ cm.", "2, 3"),
        (r"**\boxed{2}** 或 **\boxed{3}**", "2, 3"),
        ("- The width is \\boxed{1}\n- The area is \\boxed{6}", "6"),
        ("So far \\boxed{5}\n- \\boxed{3}", "3"),
        # Reasoning.
        (r"<think>Maybe \boxed{12}. Let me check that again, because", None),
        (r"<think>First try: \boxed{7}.</think>I could not finish this one.", None),
        ("So far \\boxed{30}, but that double counts.</think>\n\nThe count is", None),
        (r"<think>It may be \boxed{3}.</think>The answer is \boxed{4}.", "4"),
        (r"<think></think>\boxed{4} <think>Or \boxed{5}", "4"),
        ("<think>\nUser: wants a sum.</think>\\boxed{4}", "4"),
        ("<think>Hm.\n#### 3", None),
        (r"[THINK]\boxed{3}[/THINK]No idea.", None),
        (
            r"<|channel|>analysis<|message|>\boxed{3}<|end|><|start|>assistant<|channel|>final<|message|>\boxed{4}<|return|>",
            "4",
        ),
        # Invented turns and special tokens.
        ("So \\boxed{5}.\n\nUser: What is 8 + 8?\nAssistant: \\boxed{16}", "5"),
        ("No idea.\n\nHuman: What is 8 + 8?\nAssistant: \\boxed{16}", None),
        ("So \\boxed{5}.Human: What is 8 + 8? \\boxed{16}", "5"),
        ("So \\boxed{5}.\n\nQuestion: What is 8 + 8?\nAnswer: \\boxed{16}", "5"),
        ("#### 5\n\nQ: What is 8 + 8?\nA: 16", "5"),
        ("Let me restate it.\nProblem: What is 9 - 4?\nSo \\boxed{5}.", "5"),
        ("\\boxed{42}<|im_end|>\n<|im_start|>user\n2 + 1?<|im_end|>\n<|im_start|>assistant\n\\boxed{3}", "42"),
        (r"\boxed{24}<|endoftext|>Find x. \boxed{2}", "24"),
        (r"\boxed{24}<|eot_id|><|start_header_id|>user<|end_header_id|>\boxed{2}", "24"),
        (
            "<|endoftext|><|im_start|>user\nPut it in \\boxed{}<|im_end|>\n<|im_start|>assistant\n\\boxed{3}<|im_end|>",
            "3",
        ),
        ("#### 42<|im_end|>", "42"),
        ("<s>Total 18.\n#### 18</s><pad>", "18"),
        ("#### 18<｜end▁of▁sentence｜>", "18"),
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
