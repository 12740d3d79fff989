"""What a problem is in each subject. `task.Task` is mathematics, and each other subject overrides a part of it.

A recipe may combine them, such as documents with text answers. `subjects` lists the built-in ones.
"""
