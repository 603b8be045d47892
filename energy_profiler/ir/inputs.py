"""A model's inputs: their shapes, where each came from, and how users type them."""

import re
from numbers import Integral
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from energy_profiler.errors import ProfileError

Source = Literal["given", "data", "file", "architecture", "solved", "assumed"]

MAX_ELEMENTS = 2**40
# An image model that takes any size is reported at the first, with its totals at the others beside it.
ASSUMED_SIDE = 224
COMMON_SIDES = (96, 128, 320)

_DTYPES = ("float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")
_SHORT_DTYPES = {
    "double": "float64",
    "float": "float32",
    "fp32": "float32",
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "long": "int64",
    "int": "int32",
}
_TYPED = re.compile(r"(?:(?P<name>[^=]+)=)?\s*[\[(]?(?P<sizes>[^\])]*?)[\])]?\s*(?::\s*(?P<dtype>[\w.]+))?")


class Input(Struct, frozen=True):
    shape: tuple[int, ...]
    dtype: str | None = None  # None until the model has been asked what it takes
    source: Source = "given"
    name: str | None = None

    def __post_init__(self) -> None:
        elements = 1
        for size in self.shape:
            elements *= size
            if size < 0 or elements > MAX_ELEMENTS:
                raise ProfileError(
                    f"input {shape_text(self.shape)} is out of range; "
                    "give positive sizes, with at most 2^40 elements in all"
                )


def shape_text(shape: tuple[int, ...]) -> str:
    """A shape the way ``--input`` takes it."""
    return "x".join(map(str, shape)) or "scalar"


def parse_input(text: str) -> Input:
    """Read ``[NAME=]1x3x224x224[:dtype]``. Commas, spaces and brackets work too. A later size may be 0."""
    match = _TYPED.fullmatch(text.strip()[:1000])
    sizes = re.split(r"\s*[xX×*,]\s*|\s+", match["sizes"].strip().rstrip(",")) if match else []
    if not match or not all(size.isdecimal() for size in sizes) or not int(sizes[0]):
        raise ProfileError(
            f"cannot read the input {text!r}; write positive sizes, as in 1x3x224x224 or ids=1x128:int64"
        )
    dtype = match["dtype"]
    if dtype:
        dtype = dtype.lower().removeprefix("torch.")
        dtype = _SHORT_DTYPES.get(dtype, dtype)
        if dtype not in _DTYPES:
            raise ProfileError(f"unknown dtype in the input {text!r}; use one of {', '.join(_DTYPES)}")
    return Input(tuple(map(int, sizes)), dtype, name=match["name"].strip() if match["name"] else None)


def as_inputs(given: Any) -> tuple[Input, ...]:
    """Read one shape or several, each as sizes, text or an Input. Anything else gives no Inputs."""
    inputs = _as_inputs(given)
    if inputs and all(0 in one.shape and not one.name for one in inputs):  # only a cache beside another may be empty
        raise ProfileError(f"the input shape {inputs[0].shape} has a size below 1; give the real sizes")
    return inputs


def _as_inputs(given: Any) -> tuple[Input, ...]:
    if isinstance(given, Input):
        return (given,)
    if isinstance(given, str):
        return (parse_input(given),)
    if not isinstance(given, tuple | list) or not given:
        return ()
    if all(isinstance(size, Integral) and not isinstance(size, bool) for size in given):
        if min(given) < 0 or not given[0]:
            raise ProfileError(f"the input shape {tuple(given)} has a size below 1; give the real sizes")
        return (Input(tuple(map(int, given))),)
    if not all(isinstance(part, Input | str | tuple | list) for part in given):
        return ()
    several = [_as_inputs(part) for part in given]
    return tuple(one[0] for one in several) if all(len(one) == 1 for one in several) else ()


def other_sizes(inputs: list[Input]) -> list[Input]:
    """The sizes to show beside an image size that had to be assumed."""
    if len(inputs) != 1 or inputs[0].source != "assumed" or len(inputs[0].shape) != 4:
        return []
    (image,) = inputs
    side = image.shape[2]  # spatial whether channels come first or last
    resized = (tuple(other if size == side else size for size in image.shape) for other in COMMON_SIDES)
    return [replace(image, shape=shape) for shape in resized if shape != image.shape]
