"""What h3 offers to programs, as plain data. interface.json is this, as release e12fe67 gave it."""

import inspect
from functools import reduce
from importlib import import_module

from pydantic import BaseModel
from typer.main import get_command


def find(name):
    """The object called "module:attribute.attribute"."""
    module, _, attributes = name.partition(":")
    return reduce(getattr, attributes.split("."), import_module(module))


def parameters(function):
    """[name, kind, default] for each. A default is None if there is none, else its repr."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def fields(model):
    """{dotted key: the repr of its default} for a request or settings, and the tables inside."""
    found = {}
    for name, field in model.model_fields.items():
        kinds = (field.annotation, *getattr(field.annotation, "__args__", ()))
        if tables := [kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, BaseModel)]:
            found |= {f"{name}.{key}": value for key, value in fields(tables[0]).items()}
        else:
            found[name] = None if field.is_required() else repr(getattr(model.model_construct(), name))
    return found


def flags():
    """{command: {flag or argument: whether it is required}}"""
    commands = get_command(find("h3.cli:build_app")()).commands
    return {
        name: {flag: each.required for each in command.params for flag in each.opts}
        for name, command in commands.items()
    }


def routes(outputs):
    service = find("h3.serve.service:Service")
    options = find("h3.serve.options:ServeOptions")(model="demo", device="cpu", outputs=outputs)
    opened = service(options)
    try:
        paths = find("h3.serve.app:build_api")(opened).openapi()["paths"]
    finally:
        opened.close()
    return sorted(f"{method.upper()} {path}" for path, methods in paths.items() for method in methods)
