import re

import pytest
import typer.main

from imgpca.cli.main import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_explained_and_no_python_type_shows(cli, name):
    page = cli(name, "--help").out
    for parameter in COMMANDS[name].params:
        assert parameter.help.endswith(".")
        assert all(flag in page for flag in parameter.opts if flag.startswith("-"))
    assert not re.search(r"<\w+|\bNone\b|\bFalse\b", page)
    assert name in cli("--help").out


def test_only_a_flag_that_takes_a_value_shows_one(cli):
    page = cli("denoise", "--help").out
    assert re.search(r"^  --overwrite  +Replace", page, re.MULTILINE)
    assert re.search(r"^  -k, --k K  +Use", page, re.MULTILINE)
    assert "\n  imgpca denoise photos/\n" in page
