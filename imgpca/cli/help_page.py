"""The page of `--help`: plain text, with the flags under headings and no Python types."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from imgpca.cli.flags import HEADINGS, MAIN

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_FLAG_WIDTH = 24  # the text of a longer flag starts on the next line


class PlainCommand(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        arguments = [one for one in parameters if one.param_type_name == "argument"]
        names = [_placeholder(argument) for argument in arguments]
        formatter.write_usage(ctx.command_path, " ".join([*names, "[OPTIONS]"]))
        _write_description(formatter, self.help)
        _write_parameters(formatter, parameters)


class PlainGroup(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write_usage(ctx.command_path, "COMMAND [OPTIONS]")
        _write_description(formatter, self.help)
        rows = []
        for name, command in self.commands.items():
            first_paragraph = (command.help or "").partition("\n\n")[0]
            rows.append((name, first_paragraph))
        _write_section(formatter, "Commands", rows)
        _write_parameters(formatter, self.get_params(ctx))


class App(typer.Typer):
    """Every command that is added to it gets the plain page."""

    def command(self, *arguments: Any, **settings: Any) -> Callable[[Function], Function]:
        return super().command(*arguments, cls=PlainCommand, **settings)


def _write_description(formatter: Any, text: str | None) -> None:
    """Paragraphs are wrapped, but for those of examples, which are indented."""
    for paragraph in (text or "").split("\n\n"):
        formatter.write_paragraph()
        if paragraph.startswith(" "):
            formatter.write(paragraph + "\n")
        else:
            formatter.write_text(paragraph)


def _write_parameters(formatter: Any, parameters: Sequence[Any]) -> None:
    sections: dict[str, list[tuple[str, str]]] = {name: [] for name in ("Arguments", *HEADINGS)}
    for parameter in parameters:
        if parameter.param_type_name == "argument":
            sections["Arguments"].append((_placeholder(parameter), parameter.help))
        else:
            heading = parameter.rich_help_panel or MAIN
            sections[heading].append((_spelling(parameter), _explanation(parameter)))
    for heading, rows in sections.items():
        if rows:
            _write_section(formatter, heading, rows)


def _write_section(formatter: Any, heading: str, rows: Sequence[tuple[str, str]]) -> None:
    with formatter.section(heading):
        formatter.write_dl(rows, col_max=MAX_FLAG_WIDTH)


def _placeholder(parameter: Any) -> str:
    """The word that stands for a value: by default the last of its name, as SIZE for patch_size."""
    word: str = parameter.metavar or parameter.name.split("_")[-1].upper()
    return word


def _spelling(option: Any) -> str:
    names = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    return names if option.is_flag else f"{names} {_placeholder(option)}"


def _explanation(option: Any) -> str:
    if isinstance(option.show_default, str):
        return f"{option.help} Default: {option.show_default}."
    if option.is_flag or option.default is None:
        return str(option.help)
    return f"{option.help} Default: {option.default}."
