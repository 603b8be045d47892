"""Applies a user's rules for whole modules as those modules run."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from energy_profiler.capture.infer import substitute
from energy_profiler.capture.structure import tensors_in
from energy_profiler.capture.tracker import Tracker
from energy_profiler.lowering.builder import Builder
from energy_profiler.lowering.custom import Rules


@contextmanager
def applying(rules: Rules, builder: Builder, tracker: Tracker) -> Iterator[None]:
    """Global hooks also reach the modules that a forward pass makes for itself."""
    thread = threading.get_ident()
    first_nodes: list[tuple[nn.Module, int]] = []

    def enter(module: nn.Module, args: Any) -> None:
        if threading.get_ident() == thread:
            first_nodes.append((module, len(builder.nodes)))

    def leave(module: nn.Module, args: Any, output: Any) -> None:
        # A call that raised never leaves, so a handler higher up may have skipped some.
        while threading.get_ident() == thread and first_nodes:
            entered, first_node = first_nodes.pop()
            if entered is module:
                if rule := rules.for_module(module):
                    values = substitute(args, Tensor, lambda item: tracker.track(item).value)
                    outputs = [tracker.track(item).value for item in tensors_in(output)]
                    rules.replace_nodes(builder, first_node, rule, module, values, outputs)
                return

    with register_module_forward_pre_hook(enter), register_module_forward_hook(leave):
        yield
