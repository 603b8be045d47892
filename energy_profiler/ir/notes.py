"""Assumptions that capture and the readers state, and by which a revision tells the models that it reaches."""

PACKED = "Weights that a library keeps packed are counted as they are stored, and read by the product as they are."
SCALES = "The scales, zero points and indices of packed or sparse weights count in flash, and are not parameters."
STEADY = "The model keeps state, which is zero on its first call, so a later call is counted."
CONTROL = "Control flow: "  # starts each that is about a loop, a branch or a size that the data decides
STORED = "Sparse weights, block scales and tables count towards flash as the file stores them."
