"""Runs the manual's examples, and checks its links and the commands that it names.

A page's `sh`, `console` and `python` blocks run in order, in a `World` of their own. The shop is indexed
beforehand, unless the page starts by indexing.

- A command must exit with 0, or with N if its comment says "exits with N".
- In a `console` block, the output follows each `$` line. A `text` block straight after Python is its output.
- Output is compared word by word, so a page may wrap it. A line of "..." stands for any lines.
- Of JSON, a page may leave out keys and the end of a list.
"""

import json
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt

from indexer.cli.commands import prdup
from tests.conftest import ROOT
from tests.support.manual_world import World, build_shop

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md"]

# Every other line is run. `pytest -rP` lists the lines that these rules leave out.
NOT_RUN = {
    r"pipx? install ": "it reaches a registry; test_install.py installs the wheel",
    r"docker compose (?!exec prdup prdup )": "it needs Docker",
    r"make ": "it would run the tests again",
    r"(\w+=\S+ )*(\S*python -m benchmarks|\.ci/)": "a benchmark needs real data and minutes",
    r"pre-commit install": "test_checking.py runs the hook",
    r"claude ": "it is another product's command",
    r".*\| source\b": "it is for fish",
}
NOT_CODE = {"json", "yaml", "markdown", "mermaid", "text", "csv"}
# Times, tokens and commits differ from run to run.
_CHANGING = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.Z]*|prdup_[\w.-]+|\b[\da-f]{10}\b")


class Example(NamedTuple):
    line: int
    language: str
    code: str
    output: str | None


def parsed(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def spans(page, kind):
    return [span for token in parsed(page) for span in token.children or () if span.type == kind]


def examples(page):
    tokens = parsed(page)
    for token, after in zip(tokens, [*tokens[1:], None], strict=True):
        assert token.type != "code_block", f"{page.name}:{token.map[0] + 1}: put the block in a fence"
        if token.type != "fence" or token.info in NOT_CODE:
            continue
        line, text = token.map[0] + 1, token.content.replace("\\\n", "")
        if token.info == "python":
            yield Example(
                line, "python", token.content, after.content if after and after.info == "text" else None
            )
        elif token.info == "console":
            assert text.startswith("$ "), f"{page.name}:{line}: output with no command"
            for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
                yield Example(line, "shell", *step.split("\n", 1))
        else:
            assert token.info == "sh", f"{page.name}:{line}: say which language the block is in"
            yield from (Example(line, "shell", code, None) for code in text.splitlines() if code)


def why_not_run(example):
    return next((why for rule, why in NOT_RUN.items() if re.match(rule, example.code)), None)


def shows(shown, printed):
    """Say whether a page shows what was printed."""
    shown, printed = _CHANGING.sub("~", shown), _CHANGING.sub("~", printed)
    if shown.startswith("{"):
        return is_part(json.loads(shown), json.loads(printed))
    parts = (re.escape(" ".join(part.split())) for part in re.split(r"^ *\.\.\.$", shown, flags=re.M))
    return bool(re.fullmatch(".*".join(parts), " ".join(printed.split())))


def is_part(part, whole):
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and is_part(value, whole[key]) for key, value in part.items())
    if part and isinstance(part, list) and isinstance(whole, list):
        return len(part) <= len(whole) and all(map(is_part, part, whole))
    return round(whole, 2) == part if isinstance(whole, float) else whole == part


def faults(page, world):
    """Run a page, and describe each example that does not do what it says."""
    steps = list(examples(page))
    if not next(step for step in steps if not why_not_run(step)).code.startswith("prdup index"):
        assert world.shell("prdup index acme/shop")[0] == 0
    for step in steps:
        if why := why_not_run(step):
            print(f"Not run, since {why}: {step.code}")
            continue
        code, printed = getattr(world, step.language)(step.code)
        stated = re.search(r" # .*exits with (\d)", step.code)
        if code != int(stated[1] if stated else 0) or not (
            step.output is None or shows(step.output, printed)
        ):
            yield f"{page.name}:{step.line}: {step.code}\nexited with {code}, and printed:\n{printed}"


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def shop_history(tmp_path_factory):
    return build_shop(tmp_path_factory.mktemp("manual") / "shop")


@pytest.fixture
def world(request, shop_history):
    return World(request.getfixturevalue, shop_history)


@pytest.mark.slow
@each([page for page in MANUAL if not all(map(why_not_run, examples(page)))])
def test_the_examples_do_what_the_page_says(page, world):
    found = []
    try:
        found += faults(page, world)
    finally:  # also when the rest of the page is skipped for want of a server
        if found:
            pytest.fail("\n".join(found), pytrace=False)


@pytest.mark.slow
def test_a_wrong_page_is_noticed(world, tmp_path):
    wrong = [
        "```console\n$ prdup analyze rounding\nrounding\n```",
        '```console\n$ prdup status --json\n{"pulls": 41}\n```',
        "```sh\nprdup find acme/shop 812 --no-such-option\n```",
        "```sh\nprdup find acme/shop 812 --check\n```",
        "```sh\nprdup export acme/lost | cat\n```",
        "```python\nprint(1)\n```\n```text\n2\n```",
    ]
    (page := tmp_path / "page.md").write_text("\n".join(wrong))
    assert len(list(faults(page, world))) == len(wrong)
    with pytest.raises(AssertionError, match="No server stands in"):
        world.shell("prdup analyze https://forge.invalid/acme/shop")


def test_each_rule_for_not_running_is_needed():
    lines = [example.code for page in MANUAL for example in examples(page)]
    assert [rule for rule in NOT_RUN if not any(re.match(rule, line) for line in lines)] == []


def anchors(page):
    tokens = parsed(page)
    titles = (tokens[n + 1].content for n, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Yield the file and the anchor of each link within the project."""
    for span in (*spans(page, "link_open"), *spans(page, "image")):
        if not (url := urlsplit(span.attrs.get("href") or span.attrs["src"])).scheme:
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


@each(PAGES)
def test_links_lead_somewhere(page):
    broken = [(to, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {to for to, _ in links(PAGES[0])} == set()


def commands(group=prdup, path="prdup"):
    """Yield each command's whole name and its options."""
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        options = [one for one in command.params if isinstance(one, click.Option)]
        yield f"{path} {name}", [(*one.opts, *one.secondary_opts) for one in options]
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")


def quoted(page):
    return [span.content for span in spans(page, "code_inline")] + [one.code for one in examples(page)]


def test_every_command_and_option_is_in_the_manual():
    """Each option must stand on a page that names its command. Those that all share need stand only once."""
    pages = ["\n".join(quoted(page)) for page in MANUAL]
    missing = []
    for name, options in commands():
        own = "\n".join(page for page in pages if name in page)
        assert own, f"The manual lacks {name}"
        words = set(re.findall(r"-[\w-]+", own)) | {"--store", "--server"}
        missing += [(name, one) for names in options for one in names if one not in words and len(one) > 2]
    assert missing == []


@each(PAGES)
def test_a_command_in_the_prose_exists_and_has_those_options(page):
    known = {name: {one for names in options for one in names} for name, options in commands()}
    for span in spans(page, "code_inline"):
        for name, rest in re.findall(r"(?:^|\| |-- )(prdup (?:token (?=[a-z]))?[a-z]+)([^|]*)", span.content):
            assert name in known, span.content
            assert set(re.findall(r" (--[\w-]+)", rest)) <= known[name] | {"--help"}, span.content


@each(MANUAL)
def test_a_source_file_in_the_prose_exists(page):
    """A path may leave out its start, as `likeness.py` does."""
    folders = ("indexer", "tests", "benchmarks")
    files = [f"/{path.relative_to(ROOT)}" for name in folders for path in (ROOT / name).rglob("*.py")]
    named = [span.content for span in spans(page, "code_inline") if re.fullmatch(r"[\w/]+\.py", span.content)]
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
