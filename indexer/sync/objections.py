"""Turns a maintainer's "not a duplicate", in reply to one of our comments, into a mark in their name."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import dropwhile

from markdown_it import MarkdownIt

from indexer.errors import NotIndexedError
from indexer.forges.conventions import cite, conventions, sign
from indexer.forges.forge import Forge, ForgeError, Remark, UnavailableError
from indexer.index import Index
from indexer.interface import Watcher
from indexer.metadata import ClearedMark, Closing, Comment, Heard, mark_name
from indexer.model import Kind, Mark, Repository
from indexer.stores.protocol import History
from indexer.triage.decisions import Decider

# It must be a sentence, or open one, that asks nothing. So "I doubt it is not a duplicate" is none.
_OBJECTION = re.compile(
    r"""(?:^|[.!]\s+) (?:(?:no|nope|thanks),\s+(?:but\s+)?)?
    (?: (?:(?:this|it|that)(?:\s+(?:one|pr|issue))?(?:\s+is|['\u2019]s)\s+)?not
      | (?:this|it)\s+isn['\u2019]t )
    \s+a\s+dup(?:e|licate)?
    (?:\s+of\s+(?P<numbers>[#!]\d{1,10}(?:(?:,|,?\s+and|,?\s+n?or)\s+[#!]\d{1,10})*))?
    (?=\ *(?:$|[.!\n]|[,:;(\u2013\u2014-](?![^.!]{0,500}\?)))""",
    re.IGNORECASE | re.VERBOSE,
)
_QUOTATION = re.compile('"[^"]*"|\u201c[^\u201c\u201d]*\u201d')
_SPOKEN = {"softbreak": "\n", "hardbreak": "\n"} | dict.fromkeys(
    ("strong_open", "strong_close", "em_open", "em_close"), ""
)


def objections(text: str, signs: str = "#!") -> Iterator[set[int]]:
    """Yield the numbers, or none, that each objection names. Quotes, code and lists do not count.

    A number that has none of the `signs` is of the other kind, and is given as 0.
    """
    for block in MarkdownIt().enable("strikethrough").parse(text):
        if block.type == "inline" and block.level == 1:
            parts = (
                p.content if p.type == "text" else _SPOKEN.get(p.type, "|") for p in block.children or ()
            )
            for found in _OBJECTION.finditer(_QUOTATION.sub("|", "".join(parts))):
                written = re.findall(r".\d+", found["numbers"] or "")
                yield {int(one[1:]) if one[0] in signs else 0 for one in written}


def hear(
    index: Index,
    repo: Repository,
    kind: Kind,
    forge: Forge,
    watcher: Watcher,
    touched: Collection[int] | None = None,
) -> None:
    """Read the replies on the items that have a comment of ours: the `touched` ones, or all that changed."""
    metadata = index.metadata(repo, kind)
    signs = sign(repo, kind) if conventions(repo).numbers_apart else "#!"
    cited = {int(name): one.names for name, one in metadata.list(Comment).items() if one.names}
    cited |= {int(name): (one.keep,) for name, one in metadata.list(Closing).items() if one.comment}
    if not (forge.token and (numbers := [n for n in cited if touched is None or n in touched])):
        return
    with suppress(NotIndexedError):  # none of this kind is left
        history, heard = index.history(str(repo.address), kind), metadata.list(Heard)
        for number, item in history.pulls(numbers).items():
            before = heard.get(str(number), Heard())
            if touched is None and before.through == item.updated_at:
                continue
            try:
                ids = [*before.ids]
                for reply in _replies(forge.comments(repo, kind, number)):
                    if reply.id not in ids and (named := list(objections(reply.text, signs))):
                        others = {n for some in named for n in cited[number] if n in some or not some}
                        if others and forge.is_maintainer(repo, reply.author or ""):
                            _mark(history, number, others, reply, watcher)
                        ids.append(reply.id)
                metadata.put(Heard(item.updated_at, tuple(ids)), str(number))
            except UnavailableError:
                raise
            except ForgeError as error:
                watcher.message(f"{repo.name}{cite(repo, number, kind)}: could not read the replies. {error}")


def _replies(comments: list[Remark]) -> Iterator[Remark]:
    later = dropwhile(lambda one: not one.is_by_prdup, comments)
    return (one for one in later if one.is_by_a_person and one.author)


def _mark(history: History, number: int, others: set[int], reply: Remark, watcher: Watcher) -> None:
    metadata = history.store.metadata(history.collection)
    for other in history.pulls(sorted(others)):
        name = mark_name(number, other)
        decisions = metadata.get(Mark, name), metadata.get(ClearedMark, name)
        if not any(one and one.at and one.at > reply.at for one in decisions):
            Decider(history, reply.author).mark(number, other, "distinct", None)
            ours, theirs = (cite(history.repo, one, history.kind) for one in (number, other))
            watcher.message(f"{history.repo.name}{ours}: {reply.author} marked it as distinct from {theirs}.")
