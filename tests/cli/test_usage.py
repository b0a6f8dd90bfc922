import re
import shlex

import pytest
import typer
from typer.testing import CliRunner

from tokenloom.cli.main import app

COMMANDS = typer.main.get_command(app).commands


def help_of(name):
    return CliRunner().invoke(app, [name, "--help"], prog_name="tokenloom").output


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_ends_with_an_example_that_the_command_accepts(name):
    program, command, *arguments = shlex.split(help_of(name).split("\nExample:\n")[1])
    assert (program, command) == ("tokenloom", name)
    COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_names_every_flag_and_no_python_type(name):
    text = help_of(name)
    flags = {flag for each in COMMANDS[name].params for flag in each.opts if flag.startswith("-")}
    assert flags <= set(re.findall(r"-[\w-]+", text))
    assert not re.search(r"<(str|int|list)|x[<>]=|None", text)
