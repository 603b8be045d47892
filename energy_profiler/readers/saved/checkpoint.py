"""Find the model, and what is said of it, among the inert contents of a checkpoint."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from energy_profiler.errors import ProfileError
from energy_profiler.readers.damage import decoding
from energy_profiler.readers.saved.inert import MAX_OBJECTS, TOO_MANY_OBJECTS, Record, SavedFile, Storage
from energy_profiler.readers.saved.stored import Stored, Weights
from energy_profiler.readers.weights.keys import TRAINING_STATE

# The usual keys of the model, best first. An average of the weights has the same architecture.
_MODEL_KEYS = (
    *("model", "net", "network", "module", "state_dict", "model_state_dict", "model_state", "weights", "params"),
    *("ema", "model_ema", "ema_state_dict", "state_dict_ema", "params_ema"),
)
_MAX_DEPTH = 4
_MAX_PARTS = 8
COMPILED = "torch._dynamo.eval_frame.OptimizedModule"
_PACKED = "_packed_params._packed_params"

Keys = tuple[str, ...]


class Found(Struct, frozen=True):
    keys: Keys  # from the root of the checkpoint
    module: Record | None
    weights: Weights
    layers: tuple[str, ...] = ()  # a state dict also lists the layers that have no weights

    @property
    def has_usual_key(self) -> bool:
        return bool(self.keys) and all(key.lower() in _MODEL_KEYS for key in self.keys)

    @property
    def place(self) -> str:
        return repr(".".join(self.keys)[:200])


def entries(value: Any) -> dict[str, Any]:
    """The items under text keys, of any kind of mapping or of an object such as ``argparse.Namespace``."""
    pairs: Any = ()
    match value:
        case dict():
            pairs = value.items()
        case Record(name="collections.OrderedDict", args=(list(listed),)):  # as Python 2 wrote it
            pairs = [pair for pair in listed if isinstance(pair, list | tuple) and len(pair) == 2]
        case Record():
            pairs = value.entries or (value.state.items() if isinstance(value.state, dict) else ())
    return {key: item for key, item in pairs if isinstance(key, str)}


def is_module(value: object) -> bool:
    if not isinstance(value, Record):
        return False
    has_tables = isinstance(value.state, dict) and "_modules" in value.state
    return has_tables or value.name.startswith("torch.fx.") or value.name == COMPILED


def mappings(root: Any) -> Iterator[tuple[Keys, Any]]:
    """Each mapping or object near the root once, nearest first, apart from the state of training."""
    pending: deque[tuple[Keys, Any]] = deque([((), root)])
    seen, visited = {id(root)}, 0
    while pending:
        keys, value = pending.popleft()
        items = {} if is_module(value) else entries(value)
        if isinstance(value, list | tuple) and len(value) <= _MAX_PARTS:  # torch.save((weights, epoch), path)
            items = {str(position): item for position, item in enumerate(value)}
        visited += len(items)
        if visited > MAX_OBJECTS:
            raise ProfileError(TOO_MANY_OBJECTS)
        if "param_groups" in items:  # an optimizer, under any key
            continue
        yield keys, value
        for key, item in items.items() if len(keys) < _MAX_DEPTH else ():
            if (
                isinstance(item, dict | list | tuple | Record)
                and id(item) not in seen
                and not TRAINING_STATE.search(key[:200])
            ):
                seen.add(id(item))
                pending.append(((*keys, key), item))


def find_models(saved: SavedFile) -> list[Found]:
    """Everything that could be the model, with the likeliest first."""
    found = []
    for keys, value in mappings(saved.root):
        if is_module(value):
            found.append(Found(keys, value, {}))
        elif weights := weights_in(saved, value):
            metadata = entries(getattr(value, "state", None)).get("_metadata")
            found.append(Found(keys, None, weights, tuple(entries(metadata))))
    # Scores and statistics are saved as tensors too, but a model has a matrix or a kernel.
    likely = [one for one in found if one.module or any(len(t.shape) > 1 for t in one.weights.values())] or found
    usual = [one for one in likely if one.has_usual_key]
    usual.sort(key=lambda one: (one.module is None, _MODEL_KEYS.index(one.keys[0].lower())))
    return usual + [one for one in likely if not one.has_usual_key]


def weights_in(saved: SavedFile, mapping: Any) -> Weights:
    """The tensors of a state dict. A quantised linear layer's packed pair becomes its weight and bias."""
    weights = {}
    for name, value in entries(mapping).items():
        parts = [(name, value)]
        if name.endswith(_PACKED) and isinstance(value, tuple):
            parts = list(zip((name.removesuffix(_PACKED) + part for part in ("weight", "bias")), value, strict=False))
        weights.update({key: tensor for key, part in parts if (tensor := stored_tensor(saved, part))})
    return weights


@decoding()
def stored_tensor(saved: SavedFile, value: Any) -> Stored | None:
    if not isinstance(value, Record):
        return None
    match value.name.removeprefix("torch._utils._rebuild_"), value.args:
        case "parameter" | "parameter_with_state" | "torch.nn.parameter.Parameter", (data, *_):
            return stored_tensor(saved, data)
        case "torch._tensor._rebuild_from_type_v2", (rebuild, _, args, _):
            return stored_tensor(saved, rebuild(*args))
        case "meta_tensor_no_storage", (dtype, size, *_):
            return Stored(tuple(size), dtype.name.removeprefix("torch."), saved.path)
        case "tensor" | "tensor_v2" | "tensor_v3" | "qtensor" as kind, (Storage() as data, offset, size, stride, *rest):
            dtype = rest[2].name.removeprefix("torch.") if kind == "tensor_v3" else data.dtype
            return Stored(tuple(size), dtype, saved.path, saved.spans[data.key], offset, tuple(stride))
    return None


def is_ultralytics(root: Any, found: Found) -> bool:
    """Whether this is the layout of Ultralytics or YOLOv5, which halve a float32 model to store it."""
    keys = entries(root).keys()
    is_theirs = bool(found.keys and found.module and found.module.name.startswith("ultralytics."))
    return is_theirs or "train_args" in keys or keys >= {"best_fitness", "ema"}
