import json

import pytest
import typer

from maskscore.cli import app


def commands(group, names=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*names, name))
        else:
            yield (*names, name), command


COMMANDS = dict(commands(typer.main.get_command(app)))


@pytest.mark.parametrize("names", COMMANDS, ids=" ".join)
def test_no_option_of_one_value_may_be_repeated(cli, names):
    options = [each for each in COMMANDS[names].params if each.param_type_name == "option"]
    single = [each for each in options if not (each.multiple or each.is_flag)]
    assert single
    for option in single:
        code, printed, said = cli(*names, option.opts[-1], "1", f"{option.opts[0]}=2")
        assert (code, printed) == (2, "") and option.opts[0] in said and "given 2 times" in said


def test_flags_and_lists_may_be_repeated_but_not_contradicted(cli, folder):
    code, printed, _ = cli("score", "-t", "a", "-t", "b", "--entropy", "--entropy", "-m", folder)
    assert code == 0 and [json.loads(line)["token"] for line in printed.splitlines()] == ["a", "b"]
    code, _, said = cli("train", "--fold", "--no-fold")
    assert code == 2 and "--fold/--no-fold is given 2 times" in said


def test_a_value_that_looks_like_an_option_is_no_repeat(cli, folder):
    code, printed, _ = cli("score", "--text", "-m", "-m", folder)
    assert (code, json.loads(printed)["text"]) == (0, "-m")
