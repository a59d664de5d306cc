"""`legalize`: folds or expands whatever the target cannot run."""

from __future__ import annotations

from nnconv import Builder, Graph, Node, Replacement, Rewriter, Trait, Value, apply_rules, ops, rule
from nnconv.passes.general.duplicates import merge_duplicates
from nnconv.passes.general.fold import fold_constants
from nnconv.passes.general.fold_sizes import fold_sizes
from nnconv.passes.general.layout import layout, transpose_into_dense

_MAX_TAIL_LAYERS = 16


def expand(node: Node, build: Builder) -> Replacement:
    """A composite built of simpler core ops."""
    return node.op.expand(build, *node.inputs, **node.attrs) if node.op.expand else None


@rule()
def expand_missing_op(node: Node, build: Builder) -> Replacement:
    return None if build.graph.can_run(node.op) else expand(node, build)


@rule(ops.Activated)
def unfuse_illegal_layer(fused: Node, build: Builder) -> Replacement:
    """Take the activation out again if one of the target's rules has to rewrite the layer."""
    target = build.graph.target
    assert target is not None
    layer, activation = fused.attrs["layer"], fused.attrs["activation"]
    bare = build.emit(layer.op, fused.inputs, layer.attrs)[0].producer
    for candidate in target.rules:
        if candidate.applies_to(layer.op) and (y := candidate.apply(bare, build)) is not None:
            return build.emit(activation.op, [y] if isinstance(y, Value) else y, activation.attrs)
    return None


@rule(ops.Dense)
def flatten_in_layer_order(dense: Node, build: Builder) -> Replacement:
    """Let Dense's weights take a transpose that lies a few layers before the flattening.

    `layout` gains nothing by moving it alone, but cancels it against the one that this adds.
    """
    flat = image = dense.inputs[0]
    while image.op in (ops.Reshape, ops.Identity):
        image = image.producer.inputs[0]
    source = image
    for _ in range(_MAX_TAIL_LAYERS):
        keeps_axes = {Trait.ELEMENTWISE, Trait.ANY_LAYOUT}.intersection(source.op.traits)
        earlier = [x for x in source.producer.inputs if x.const is None and x.rank == image.rank]
        if source.op is ops.Transpose or not keeps_axes or not earlier:
            break
        source = earlier[0]
    if source is image or source.op is not ops.Transpose:
        return None
    perm = source.producer.attrs["perm"]
    there_and_back = build.Transpose(build.Transpose(image, perm=ops.inverse(perm)), perm=perm)
    twin = build.Dense(build.reshape(there_and_back, flat.shape), *dense.inputs[1:])
    return transpose_into_dense.apply(twin.producer, build)


def legalize(graph: Graph) -> None:
    assert graph.target is not None
    if not graph.is_lifted:
        return
    Rewriter(graph).erase_dead()
    if graph.target.restore:
        graph.target.restore(graph)
    before = {node for node in graph if Trait.MOVES_DATA in node.op.traits}
    rules = [
        fold_constants,
        fold_sizes,
        *graph.target.rules,
        unfuse_illegal_layer,
        expand_missing_op,
    ]
    size = len(graph)
    apply_rules(graph, rules)
    if len(graph) > size:  # layers that share an operand, such as a mask, each prepare it
        merge_duplicates(graph)
    if any(node.op is ops.Transpose and node not in before for node in graph):
        layout(graph)
        if graph.target.channels_last:
            settled = set(graph)
            apply_rules(graph, [flatten_in_layer_order])
            if set(graph) != settled:
                layout(graph)
        apply_rules(graph, rules)
