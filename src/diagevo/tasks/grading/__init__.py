"""The grader: `extraction` finds a response's answer and `equality` compares two answers.

`turns` first cuts a response down to the model's own words, and `statements` finds the letter of a choice.
An answer is respelled (`spelling`), read into a form such as a list or an interval (`reading`), and compared part by
part (`comparison`), down to `quantities` with their units and to `expressions`, which math-verify parses. All that
follows the spelling runs in a `worker` process, under the limits of `sandbox`.
"""
