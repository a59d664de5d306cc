"""Bounds on untrusted input, all far above what real models need. docs/limits.md lists them."""

MAX_NODES = 1_000_000
"""Nodes in a graph at any stage, constants included."""

MAX_NESTING = 64
"""Depth of models within models."""

MAX_ELEMENTS = 2**33
"""Elements of one weight."""

MAX_COMPUTED_ELEMENTS = 2**40
"""Elements of a tensor that the model takes or computes, counting its fixed sizes."""

MAX_MADE_ELEMENTS = 2**26
"""Elements of a constant that the file only describes and nnconv has to fill in."""

MAX_LAMBDA_BYTES = 2**15
"""Size of the stored function of a Lambda layer."""

MAX_LAMBDA_ITEMS = 2**20
"""Numbers and other plain items that the function of a Lambda layer handles in all."""

MAX_INFLATION = 100
"""How many times larger than its file compressed data may be, once it passes `FREE_INFLATION`."""

FREE_INFLATION = 2**28
"""Bytes that a file of any size may decompress to."""

MAX_HDF5_SECONDS = 2
"""Processor time that the HDF5 library gets for a file, besides a share for each part it reads."""

MAX_UNROLLED_STEPS = 2048
"""Length of a sequence over which a recurrent layer is unrolled."""

MAX_PARTS = 2**14
"""Parts that one layer is split into."""

MAX_RESIZED_LENGTH = 2**22
"""Length that a Keras layer resizes an axis to."""

MAX_JSON_PARTS = 2**21
"""Objects and lists in the JSON of a Keras or PyTorch model. A layer has up to about 50."""

MAX_DESCRIPTION_BYTES = 2**28
"""Bytes of an Espresso, Keras or PyTorch JSON file, once unpacked, or of the IR's text."""

FREE_DESCRIPTION_BYTES = 2**24
"""`FREE_INFLATION` for JSON, which takes many times its size once it is parsed."""

MAX_STATEMENT_LENGTH = 2**22
"""Characters of one statement in the IR's text."""

MAX_FORMULA_LENGTH = 2**12
"""Characters of the formula of a size in a .pt2 file. A longer one counts as unknown."""

MAX_RANK = 64
"""Axes of a tensor in a .pt2 file."""

MAX_PREPROCESSING_BYTES = 2**20
"""Size of an Espresso model's `model/coremldata.bin`. An image input takes about 200 bytes."""

MAX_SCRIPT_BYTES = 2**31
"""Size of an edit script, which may hold weights."""

MAX_PLOT_LAYERS = 5000
"""Layers in a plot, source and converted together."""

MAX_PLOT_ARROW_ROWS = 10_000
"""Rows that the arrows of a plot span in all, which is what the time for its layout grows with."""

MAX_PLOT_SECONDS = 30
"""Time that Graphviz gets for a layout."""
