"""Corrects how mkdocstrings reads numpy's docstrings, for the Python reference.

Left alone, it takes the first of some choices for the default. It also gives every name of an
entry such as "axes, alpha" the type and the default of the first.
"""

from itertools import groupby
from typing import Any

import griffe


class TrueParameters(griffe.Extension):
    def on_object(self, *, obj: griffe.Object, **_: Any) -> None:
        docstring = obj.docstring
        if docstring is None or "Parameters\n---" not in docstring.value:
            return
        parameters = obj.parameters
        takes_any = any(one.kind is griffe.ParameterKind.var_keyword for one in parameters)
        docstring.parsed = docstring.parse(
            "numpy", warn_missing_types=False, warn_unknown_params=not takes_any
        )
        for section in docstring.parsed:
            if section.kind is griffe.DocstringSectionKind.parameters:
                entries = groupby(section.value, key=lambda item: item.description)
                section.value = [_corrected(list(items), parameters) for _, items in entries]


def _corrected(
    items: list[griffe.DocstringParameter], parameters: griffe.Parameters
) -> griffe.DocstringParameter:
    """One entry for parameters that share a description."""
    first = items[0]
    if len(items) > 1:
        names = ", ".join(item.name for item in items)
        return griffe.DocstringParameter(names, description=first.description)
    default = parameters[first.name].default if first.name in parameters else None
    first.value = None if default == "None" else default
    return first
