"""How much `import` takes on. Each is well above what real logs reach."""

MAX_FILE_BYTES = 4 << 30  # of text, packed or not
MAX_LINE_CHARACTERS = 16 << 20
MAX_NESTING = 5  # layers of archive and compression; a .tar.gz is two
MAX_FILES = 200_000
MAX_HELD_ZIP_BYTES = 512 << 20  # a zip inside another archive, or on standard input, is held in memory
# An archive may unpack to this much, and to this many times its own size on top.
FREE_UNPACKED_BYTES = 64 << 20
MAX_EXPANSION = 600
