"""Assumptions that capture states, and by which a revision tells the models that it reaches."""

PACKED = "Weights that a library keeps packed are counted as they are stored, and read by the product as they are."
STEADY = "The model keeps state, which is zero on its first call, so a later call is counted."
