"""HLO's operations, grouped by how a TPU carries them out."""

PRODUCTS = frozenset({"dot", "ragged-dot", "convolution"})
"""They run on the matrix unit."""

RANDOM = frozenset({"rng", "rng-bit-generator"})
"""A TPU draws random bits in its vector unit, straight into registers."""

COLLECTIVES = frozenset(
    {
        "all-reduce",
        "all-gather",
        "reduce-scatter",
        "all-to-all",
        "ragged-all-to-all",
        "collective-permute",
        "collective-broadcast",
    }
)

CONTROL_FLOW = frozenset({"while", "conditional"})

UNFUSED = (
    COLLECTIVES
    | CONTROL_FLOW
    | {"custom-call", "sort", "topk", "fft", "cholesky", "triangular-solve", "gather", "scatter", "opt-barrier"}
    | {"infeed", "outfeed", "send", "recv"}
)
"""They read their operands from memory and write their results to it."""

REDUCTIONS = frozenset({"reduce", "reduce-window", "select-and-scatter"})

COSTLY = PRODUCTS | RANDOM | UNFUSED | REDUCTIONS | {"parameter", "part", "relayout", "dynamic-update-slice"}
"""Each is done once. Any other operation is cheap enough to be done again by everything that reads it."""

UPDATES = frozenset({"scatter", "dynamic-update-slice", "while"})
"""They change an operand where it lies."""

SLICES = frozenset({"slice", "dynamic-slice"})

VIEWS = SLICES | {"reshape", "transpose", "broadcast", "convert", "copy", "reverse", "constant", "iota", "bitcast"}
"""They do no arithmetic."""

EXACT = VIEWS | {"maximum", "minimum", "select", "pad", "concatenate", "all-gather", "relayout"}
"""They only move or choose elements, so it is the same to round before them as after them."""
