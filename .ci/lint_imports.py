"""Run import-linter, with the contracts of .importlinter, on the source as it is installed."""

import sys

import networkx as nx
from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output
from importlinter.cli import lint_imports
from installed_tree import ROOT, link_tree

TREE = ROOT / "build" / "imports"


class AcyclicModules(Contract):
    """`acyclic_siblings` does not see a cycle that passes through a package's own `__init__`."""

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        imports = nx.DiGraph({m: graph.find_modules_directly_imported_by(m) for m in graph.modules})
        cycle = next(nx.simple_cycles(imports), [])
        return ContractCheck(kept=not cycle, metadata={"cycle": cycle})

    def render_broken_contract(self, check: ContractCheck) -> None:
        cycle = check.metadata["cycle"]
        output.print_error(" -> ".join([*cycle, cycle[0]]))


if __name__ == "__main__":
    link_tree(TREE)
    sys.path.insert(0, str(TREE))
    sys.exit(lint_imports(str(ROOT / ".importlinter"), no_cache=True, no_logo=True))
