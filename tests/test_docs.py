"""The manual names code that exists, and the public names explain themselves."""

import ast
import inspect
import re
import shlex
from pathlib import Path

import pytest

import afterwit
from afterwit.cli import main
from afterwit.config.algorithms import ALGORITHMS

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def defines(file, name):
    node = ast.parse(file.read_text(encoding="utf-8"))
    for part in name.split("."):
        node = next((one for one in node.body if getattr(one, "name", "") == part), None)
        if node is None:
            return False
    return True


def test_a_function_that_a_page_links_to_is_in_that_file():
    links = [
        (page.parent / target, name)
        for page in PAGES
        for name, target in re.findall(r"\[`([\w.]+)`\]\((\S+\.py)\)", page.read_text("utf-8"))
        if not name.endswith(".py")
    ]
    assert len(links) > 50
    assert [(file.name, name) for file, name in links if not defines(file, name)] == []


def test_a_file_that_a_page_names_exists():
    folders = {path.name for path in (ROOT / "src/afterwit").iterdir()}
    folders |= {"src", "tests", "examples", "benchmarks"}
    missing = [
        (page.name, name)
        for page in PAGES
        if page.name != "from-baselines.md"  # It names the files of Baselines.
        for name in re.findall(r"`(\w+/[\w/]+\.(?:py|toml))`", page.read_text("utf-8"))
        if name.partition("/")[0] in folders
        and not any((base / name).exists() for base in (ROOT, ROOT / "src/afterwit"))
    ]
    assert missing == []


def test_every_algorithm_has_a_page():
    text = "".join(page.read_text("utf-8") for page in PAGES if page.name != "README.md")
    shown = set(re.findall(r"^afterwit train (\w+)", text, re.MULTILINE))
    assert set(ALGORITHMS) - {"ppo1", "ppo2"} <= shown


class Parsed(BaseException):
    """Ends a command before it does any work."""


def test_a_command_that_a_page_shows_has_only_flags_that_exist(monkeypatch):
    def stop(*_, **__):
        raise Parsed

    for name in filter(str.islower, afterwit.__all__):
        monkeypatch.setattr(afterwit, name, stop)
    monkeypatch.syspath_prepend(ROOT / "examples")
    text = "".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", "")
    shown = re.findall(r"^afterwit (\w+ .*)", text, re.MULTILINE)
    shown = [line for line in shown if not re.search(r"\[--|--help|--list", line)]
    commands = [line for line in shown if line.split()[0] in main._COMMANDS]
    assert len(commands) > 50
    for line in commands:
        with pytest.raises(Parsed):
            pytest.fail(f"`afterwit {line}` exits with {main.main(shlex.split(line, True))}")


def undocumented(thing, names):
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text or text.startswith(f"{thing.__name__}("):  # A dataclass's stands in for none.
        return [f"{thing.__qualname__} has no docstring"]
    listed = re.findall(r"^    \**(\w+): ", text, re.MULTILINE)
    lacking = (name for name in names if name not in ("self", "cls", *listed) and name[0] != "_")
    return [f"{thing.__qualname__} does not describe {name}" for name in lacking]


@pytest.mark.parametrize("name", afterwit.__all__)
def test_a_public_name_has_a_docstring_with_its_arguments(name):
    thing, faults = getattr(afterwit, name), []
    functions = [thing]
    if inspect.isclass(thing):
        faults += undocumented(thing, inspect.get_annotations(thing))
        members = [member for key, member in vars(thing).items() if key[0] != "_"]
        inner = [getattr(one, key, None) for one in members for key in ("fget", "func", "__func__")]
        functions = list(filter(inspect.isfunction, members + inner))
    for function in functions:
        faults += undocumented(function, inspect.signature(function).parameters)
    assert faults == []
