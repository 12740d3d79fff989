"""Labels from running code: a question holds a program, and its label is the value that the program returns."""
