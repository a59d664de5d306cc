"""Runs steps over a graph, timing each and showing the graph between them on request."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter

from nnconv.errors import ModelError, NnconvError, OptionError, PassError
from nnconv.ir import Graph, Node
from nnconv.ir.tally import RewriteLimitReached
from nnconv.ir.verifier import verify
from nnconv.ops import Fanout
from nnconv.passes.manager.registry import Pass

Observer = Callable[[str, Graph], None]
"""Called with the name of each step and the graph that it left."""


def run_step(
    name: str, step: Callable[[Graph], Graph | None], graph: Graph, observer: Observer | None
) -> Graph:
    """Run a step that either changes the graph or returns a new one."""
    start = perf_counter()
    result = step(graph)
    graph = graph if result is None else result
    graph.info.timings.append((name, perf_counter() - start))
    if observer:
        observer(name, graph)
    return graph


def run_passes(
    graph: Graph, passes: Sequence[Pass], max_rewrites: int | None, observer: Observer | None
) -> None:
    """Run the optional passes. Only these count against `max_rewrites`."""
    if max_rewrites is not None and max_rewrites < 0:
        raise OptionError(f"max_rewrites must be 0 or more, not {max_rewrites}")
    first = graph.rewrites.count
    graph.rewrites.limit = None if max_rewrites is None else first + max_rewrites
    for chosen in passes:
        unsplit(graph)
        run_step(chosen.name, partial(_run, chosen), graph, observer)
    graph.rewrites.limit, graph.info.rewrites = None, graph.rewrites.count - first
    if max_rewrites is not None:
        last = f"; the last was {graph.rewrites.last}" if graph.info.rewrites else ""
        graph.info.note(f"{graph.info.rewrites} optional rewrites were made{last}")


def unsplit(graph: Graph) -> None:
    """Take out what `split` put in, so that no rule has to see through it."""
    for node in graph:
        if node.op is Fanout:
            graph.redirect([(use, node.inputs[0]) for value in node.outputs for use in value.uses])
            graph.erase_if_dead(node)


def _run(chosen: Pass, graph: Graph) -> None:
    graph.rewrites.is_watching, before = True, graph.rewrites.count
    try:
        with suppress(RewriteLimitReached):
            result = chosen.function(graph, **chosen.options)
            if isinstance(result, Graph) and result is not graph:
                raise PassError("it returned a new graph, but must change the one that it is given")
        if not chosen.built_in:
            verify(graph)
    except (Exception, SystemExit) as error:
        if chosen.built_in and isinstance(error, ModelError | MemoryError):
            raise  # such as a damaged weight, which the pass is only the first to read
        cause = str(error) if isinstance(error, NnconvError) else f"it raised {error!r}"
        if not chosen.built_in and not isinstance(error, PassError):
            cause += _place(chosen, error)
        raise PassError(f"pass {chosen.name!r} failed: {cause}") from error
    finally:
        graph.rewrites.is_watching = False
    graph.info.rewrite_counts.append((chosen.name, graph.rewrites.count - before))


def _place(chosen: Pass, error: BaseException) -> str:
    """The last line of the plug-in that ran, and the node that it had in hand."""
    from traceback import walk_tb

    place = ""
    for frame, line in walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") == chosen.function.__module__:
            nodes = [held for held in frame.f_locals.values() if isinstance(held, Node)]
            at = f", at {nodes[0].op} node {nodes[0].name!r}" if nodes else ""
            place = f" ({frame.f_code.co_filename}, line {line}{at})"
    return place
