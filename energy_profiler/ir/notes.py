"""Assumptions that capture and the readers state, and by which a revision tells the models that it reaches."""

PACKED = "Weights that a library keeps packed are counted as they are stored, and read by the product as they are."
SCALES = "The scales, zero points and indices of packed or sparse weights count in flash, and are not parameters."
PROCESSOR = "The image size is the one that the model's processor feeds it, which differs from its config's."
VARIANT = "The model is counted in the dtype of its weights file, which differs from its config's."
IRREGULAR = "Sparse and nested tensors are counted by the entries that they store in this example."
DENSE_BOUND = "The file does not say how many entries its sparse tensors store, so each is counted as dense."
EXPERTS = "Each token is multiplied by its chosen experts only, and no two choices are taken to share their weights."
VMAP = "Under vmap, the members are counted as run one after another."
STEADY = "The model keeps state, which is zero on its first call, so a later call is counted."
CONTROL = "Control flow: "  # starts each that is about a loop, a branch or a size that the data decides
STORED = "Sparse weights, block scales and tables count towards flash as the file stores them."
LOOKUP = "A table that is read at fixed positions is whole in flash, as the file stores it."
