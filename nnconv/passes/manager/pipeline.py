"""Runs steps over a graph, timing each and showing the graph between them on request."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter

from nnconv.blame import blame, plug_in_frames
from nnconv.errors import NnconvError, OptionError, PassError
from nnconv.ir import Graph, Node
from nnconv.ir.tally import RewriteLimitReached
from nnconv.ir.verifier import verify
from nnconv.ops import Fanout
from nnconv.passes.manager.misses import hidden_by_fusion, never_formed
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
    last_runs = {chosen.name: index for index, chosen in enumerate(passes)}
    for index, chosen in enumerate(passes):
        unsplit(graph)
        run_step(chosen.name, partial(_run, chosen), graph, observer)
        if not chosen.built_in and max_rewrites is None and last_runs[chosen.name] == index:
            _note_misses(chosen.name, graph)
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
    tally, before = graph.rewrites, graph.rewrites.count
    tally.is_watching, tally.rules = True, []
    try:
        with suppress(RewriteLimitReached):
            result = chosen.function(graph, **chosen.options)
            if isinstance(result, Graph) and result is not graph:
                raise PassError("it returned a new graph, but must change the one that it is given")
        if not chosen.built_in:
            verify(graph)
    except (Exception, SystemExit) as error:
        is_refusal = isinstance(error, NnconvError) and not isinstance(error, PassError)
        if chosen.built_in and (is_refusal or isinstance(error, MemoryError | OSError)):
            raise  # such as a damaged weight, which the pass is only the first to read
        raise blame(f"pass {chosen.name!r}{_held_node(error)}", error, chosen.function) from error
    finally:
        tally.is_watching = False
    graph.info.rewrite_counts.append((chosen.name, tally.count - before))


def _held_node(error: BaseException) -> str:
    """The node that the plug-in had in hand, unless a rule's error names it."""
    is_named = isinstance(error, PassError) and error.place
    for frame, _ in [] if is_named else reversed(plug_in_frames(error)):
        for held in frame.f_locals.values():
            if isinstance(held, Node):
                return f" at {held.op} node {held.name!r}"
    return ""


def _note_misses(name: str, graph: Graph) -> None:
    """A plug-in's pass that found nothing to do is most often a mistake."""
    reasons = list(hidden_by_fusion(graph))
    if not any(count for ran, count in graph.info.rewrite_counts if ran == name):
        graph.info.note(f"pass {name!r} changed nothing")
        reasons += never_formed(graph)
    for reason in reasons:
        graph.info.note(f"in pass {name!r}, {reason}")
