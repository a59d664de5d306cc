import grimp
import networkx


def test_no_module_imports_itself_through_others():
    """Imports inside functions count too."""
    modules = grimp.build_graph("nnconv", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: modules.find_modules_directly_imported_by(name) for name in modules.modules}
    for name in modules.find_children("nnconv.tensor"):
        imports[name] -= {"nnconv.tensor"}  # what an import of the compiled kernels looks like
    circles = networkx.strongly_connected_components(networkx.DiGraph(imports))
    assert [sorted(circle) for circle in circles if len(circle) > 1] == []
