"""A module and whatever is known of its inputs, to a Graph."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace
from torch import nn

from energy_profiler.capture import arguments
from energy_profiler.capture.arguments import Arguments
from energy_profiler.capture.forward import InputRejected, capture
from energy_profiler.errors import ProfileError
from energy_profiler.ir.graph import Graph
from energy_profiler.ir.inputs import Input, other_sizes
from energy_profiler.ir.traced import Traced
from energy_profiler.lowering.custom import Rules


def trace_module(
    module: Any, inputs: Any, kwargs: Mapping[str, Any] | None, stated: tuple[Input, ...], rules: Rules
) -> Traced:
    """``inputs`` and ``kwargs`` are the user's; ``stated`` are the inputs that came with the model."""
    if not isinstance(module, nn.Module):
        raise ProfileError(
            f"cannot profile a {type(module).__name__}; give an nn.Module, a file or a name such as zoo:addlight"
        )
    keywords = dict(kwargs or {})

    def complete(call: Arguments, tokens: bool = True) -> Arguments:
        return arguments.with_decoder_input(module, arguments.with_dtypes(module, call, tokens))

    def attempt(*shapes: Input) -> Graph:
        return capture(module, *complete(arguments.given_arguments(shapes, keywords)), rules, confirm_errors=False)

    note = None
    if inputs is None and not arguments.described(((), keywords)):
        inputs = stated or arguments.own_inputs(module)
        if not inputs:
            from energy_profiler.capture.solve import solve

            inputs, note = solve(module, attempt)
    given = arguments.given_arguments(inputs, keywords)
    call = complete(given)
    try:
        graph = capture(module, *call, rules)
    except InputRejected as error:
        # A model that holds an embedding first may take floats all the same.
        floats = complete(given, tokens=False)
        if arguments.described(floats) == arguments.described(call):
            raise
        try:
            call, graph = floats, capture(module, *floats, rules)
        except InputRejected:
            raise error from error.__cause__
    if note:
        graph = replace(graph, assumptions=(note, *graph.assumptions))
    described = arguments.described(call)
    others = []
    for other in other_sizes(described):
        with suppress(InputRejected):
            others.append(attempt(other))
    return Traced(graph, described, others, guessed=("input",) if note else ())
