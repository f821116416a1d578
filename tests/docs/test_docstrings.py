"""What users import has docstrings. Editors read them from the source, a field's from the line below it."""

import ast
import inspect
import re
from itertools import pairwise
from pkgutil import resolve_name

import pytest

import h3
from h3.config.presets import load_settings
from h3.config.settings import Settings
from h3.expansion.expander import Expansion
from h3.m3.decoder import Generation
from h3.media.footage import Footage
from h3.record import Record
from tests.docs.mentions import tables_in
from tests.docs.pages import manual

CODE = "\n".join(page.all_code for page in manual())


def public():
    """h3's own names, the settings, and whatever else the manual names or imports."""
    names = re.findall(r"(?<![\w./-])h3(?:\.[a-z]\w*)+\.\w+", CODE)
    for module, imported in re.findall(r"(?m)^from (h3\.[\w.]+) import (.+)", CODE):
        names += [f"{module}.{name}" for name in imported.split(", ")]
    found = {*(getattr(h3, name) for name in h3.__all__), *tables_in(Settings), Record, load_settings}
    found |= {Expansion, Footage, Generation}  # what the manual's calls give
    found |= {thing for thing in map(resolve_name, names) if inspect.isclass(thing) or inspect.isfunction(thing)}
    bases = {base for kind in found if inspect.isclass(kind) for base in kind.__mro__}
    return sorted(found | {base for base in bases if base.__module__.startswith("h3.")}, key=lambda it: it.__name__)


def undocumented(source):
    """In a class or a function."""
    (definition,) = ast.parse(source).body
    members = [] if ast.get_docstring(definition) else [definition.name]
    for node, below in pairwise([*definition.body, None]) if isinstance(definition, ast.ClassDef) else ():
        if isinstance(node, ast.FunctionDef) and not ast.get_docstring(node):
            members.append(node.name)
        elif isinstance(node, ast.AnnAssign | ast.Assign) and not isinstance(below, ast.Expr):
            members.append((node.target if isinstance(node, ast.AnnAssign) else node.targets[0]).id)
    return [name for name in members if not name.startswith("_") and name != "model_config"]


@pytest.mark.parametrize("thing", public(), ids=lambda thing: thing.__name__)
def test_it_and_its_members_have_docstrings(thing):
    assert undocumented(inspect.getsource(thing)) == []


def test_a_missing_one_is_found():
    source = 'class A:\n a: int\n "Said."\n b: int = 0  # a comment\n c = 1\n def d(self): ...\n _e = 2'
    assert undocumented(source) == ["A", "b", "c", "d"]


def test_the_modules_that_the_manual_names_need_only_import_h3():
    """Another test's imports would hide a module that h3 does not fetch on demand."""
    modules = set(re.findall(r"(?<![\w./-])(?<!from )h3\.([a-z]\w*)\.\w", CODE))
    assert {"media", "record"} <= modules
    assert [h3.__getattr__(name).__name__ for name in modules] == [f"h3.{name}" for name in modules]
