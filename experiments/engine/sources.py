"""Fingerprints of the code that a module really uses, found without importing it."""

import ast
import functools
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from experiments.errors import PipelineError

OWN_PACKAGES = ("flows", "bayes", "priorflow", "experiments")


@functools.cache
def fingerprint(*modules: str) -> str:
    """Hash the project code that the modules use, less its prose, and its libraries' versions."""
    used = used_modules(*modules)
    codes = [f"{name}\n{_code(name)}" for name in sorted(used)]
    return hashlib.sha256("\n".join(codes + requirements(libraries(used))).encode()).hexdigest()[
        :16
    ]


def used_modules(*modules: str) -> set[str]:
    """Follow imports through the project's packages, and those that hold `modules`."""
    for module in modules:
        if source_file(module) is None:
            raise PipelineError(f"cannot find the Python module {module!r}")
    packages = {*OWN_PACKAGES, *(module.partition(".")[0] for module in modules)}
    used, waiting = set(), list(modules)
    while waiting:
        module = waiting.pop()
        if module in used:
            continue
        used.add(module)
        for origin, name, _ in _executed_imports(module):
            if origin.partition(".")[0] in packages:
                waiting.append(_definer(origin, name))
    return used


def libraries(modules: set[str]) -> set[str]:
    """The top-level names of everything else that `modules` import."""
    imported = (origin for each in modules for origin, _, _ in _executed_imports(each))
    own = {module.partition(".")[0] for module in modules}
    return {origin.partition(".")[0] for origin in imported} - own - sys.stdlib_module_names


def requirements(libraries: set[str]) -> list[str]:
    """The pinned distributions that provide these top-level modules, less tags such as `+cpu`.

    >>> [line.partition("==")[0].lower() for line in requirements({"yaml", "PIL", "sklearn"})]
    ['pillow', 'pyyaml', 'scikit-learn']
    """
    names = {name for library in libraries for name in _distributions().get(library, ())}
    pins = (f"{name}=={metadata.version(name).partition('+')[0]}" for name in names)
    return sorted(pins, key=str.lower)


_distributions = functools.lru_cache(metadata.packages_distributions)


def package_paths(modules: set[str]) -> list[str]:
    """The folders, or lone files, of the packages that hold `modules`."""
    files = filter(None, {source_file(module.partition(".")[0]) for module in modules})
    return sorted(str(file.parent if file.name == "__init__.py" else file) for file in files)


@functools.cache
def source_file(module: str) -> Path | None:
    package, *inner = module.split(".")
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        return Path(spec.origin) if spec and spec.origin and not inner else None
    stem = Path(next(iter(spec.submodule_search_locations))).joinpath(*inner)
    candidates = (stem / "__init__.py", stem.with_suffix(".py"))
    return next((file for file in candidates if file.is_file()), None)


@functools.cache
def _definer(origin: str, name: str | None) -> str:
    """The module behind `from origin import name`, seen through a package's re-exports."""
    if name and source_file(f"{origin}.{name}"):
        return f"{origin}.{name}"
    file = source_file(origin)
    if name and file and file.name == "__init__.py":
        for inner_origin, inner_name, bound_as in _imports(origin, ast.walk(_tree(origin))):
            if bound_as == name and inner_origin != origin:
                return _definer(inner_origin, inner_name)
    return origin


def _imports(module: str, nodes: Iterator[ast.AST]) -> Iterator[tuple[str, str | None, str]]:
    """(Module, the name taken from it, the name bound) of each import among `nodes`."""
    file = source_file(module)
    package = module if file and file.name == "__init__.py" else module.rpartition(".")[0]
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((alias.name, None, alias.asname or alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((origin, alias.name, alias.asname or alias.name) for alias in node.names)


@functools.cache
def _executed_imports(module: str) -> list[tuple[str, str | None, str]]:
    return list(_imports(module, _executed(_tree(module))))


def _executed(tree: ast.Module) -> Iterator[ast.AST]:
    """Imports made for type checkers only do not count, but in a package that loads lazily."""
    is_lazy = any(getattr(node, "name", None) == "__getattr__" for node in tree.body)
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        for_checkers = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
        if is_lazy or not for_checkers:
            waiting += [n for n in ast.iter_child_nodes(node) if not isinstance(n, ast.expr)]


@functools.cache
def _tree(module: str) -> ast.Module:
    file = source_file(module)
    return ast.parse(file.read_bytes() if file else "", str(file))


@functools.cache
def _code(module: str) -> str:
    return ast.unparse(_DropProse().visit(_tree(module)))


class _DropProse(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
