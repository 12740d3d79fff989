"""The most that an input may hold. Each is far above real use; `docs/limits.md` lists them for users."""

MAX_DIGITS = 100_000  # of a number that the grader works out
MAX_ROW_CHARACTERS = 1 << 24
MAX_ROW_CONTAINERS = 1 << 20  # lists and objects, each of which takes a hundred times its text in memory
MAX_NESTING = 100
MAX_JSON_BYTES = 1 << 29  # of a memory or a record

MAX_RECIPE_BYTES = 1 << 20
# With every YAML alias written out.
MAX_RECIPE_VALUES = 20_000
MAX_RECIPE_CHARACTERS = 1 << 22
MAX_RECIPE_ANCESTORS = 50

# A compressed file may unpack to the larger of these.
MAX_UNPACKED_BYTES = 1 << 28
MAX_UNPACKED_RATIO = 200

# Of the user's questions, and of the documents.
MAX_SOURCE_BYTES = 1 << 29  # on the disk, and also as characters of text
MAX_SOURCE_ITEMS = 1_000_000  # questions or passages
MAX_TRIAL_CANDIDATES = 100_000
