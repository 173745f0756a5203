"""Who wins when two sources disagree about one item."""

from datetime import UTC, datetime, timedelta
from functools import reduce
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from indexer.model import Origin, PullRequest, Record
from indexer.stores.combining import combine

WHOLE = tuple(f"f{n}" for n in range(400))


def day(number):
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=number)


def record(title="Fix", **fields):
    return Record(number=1, title=title, **fields)


def either_way(*records):
    """Return what every order of the records gives."""
    [item] = {reduce(combine, order).as_item() for order in permutations(records)}
    return item


def truth(at):
    """Return the pull request as it was on a day: closed, reopened, and at last merged."""
    ended = {2: {"state": "closed"}, 6: {"state": "merged", "merged_at": day(6)}}.get(min(at, 6))
    state = ended | {"closed_at": day(min(at, 6))} if ended else {"state": "open"}
    return {
        "title": f"Title {at}",
        "body": f"Body {at}",
        "files": WHOLE[: 350 + at],
        "head": f"h{at}",
    } | state


@st.composite
def version(draw, at, source):
    fields = truth(at)
    if source == "git":
        guessed = {"title": "wip", "body": "Commits", "author": "A. Name", "files": fields["files"]}
        guessed |= {"state": "merged", "merged_at": day(6)} if at >= 6 else {}
        origins = {"files": Origin("git", day(at)), "state": Origin("git", day(6))}
        return record(**guessed, diff="A diff", inferred=tuple(guessed), origins=origins, source="git")
    for name in draw(st.sets(st.sampled_from(["body", "files", "head"]))):
        del fields[name]
    fields["updated_at"] = None if source == "undated" else day(at)
    if "files" in fields and draw(st.booleans()):
        fields["files"] = WHOLE[at : at + 100]
        if source == "forge":
            fields |= {"inferred": ("files",), "origins": {"files": Origin("forge", day(at), cut=True)}}
    return record(**fields, source="forge" if source == "forge" else "file")


@st.composite
def versions(draw):
    """Draw what some sources said on different days. Only one is undated, since two would be equals."""
    sources = draw(st.permutations(["forge", "forge", "file", "file", "git", "undated"]))
    days = draw(st.lists(st.integers(0, 8), min_size=2, max_size=4, unique=True))
    drawn = [draw(version(at, source)) for at, source in zip(days, sources, strict=False)]
    # Git cannot overrule an undated "closed", and is no evidence against a later "open" either.
    return [one for one in drawn if one.updated_at or one.source == "git" or one.state == "open"] or drawn


@given(versions())
def test_any_order_of_sources_gives_the_same_record(records):
    item = either_way(*records)
    if forges := [one for one in records if one.source == "forge"]:
        last = max(forges, key=lambda one: one.updated_at)
        for name in ("title", "state", "updated_at", "closed_at", "merged_at"):
            assert getattr(item, name) == getattr(last, name)
    if any(len(one.files or ()) > 100 for one in records):
        assert len(item.files) > 100


@given(versions())
def test_a_record_is_not_changed_by_its_export_or_by_a_source_again(records):
    stored = reduce(combine, records)
    assert combine(stored, Record(**asdict(stored.as_item()))) == stored
    assert all(combine(stored, one).as_item() == stored.as_item() for one in records)


def test_an_undated_record_only_fills_the_gaps_of_a_dated_one():
    dated = record("New", state="merged", merged_at=day(2), updated_at=day(2))
    assert either_way(dated, record("Old", state="open", body="Why")) == replace(dated.as_item(), body="Why")


def test_of_two_undated_records_the_later_to_arrive_wins():
    assert combine(record("First"), record("Second")).title == "Second"


def test_the_forge_beats_a_file_of_any_date():
    forge = record("Real", state="closed", closed_at=day(1), updated_at=day(1), source="forge")
    assert either_way(forge, record("Forged", merged_at=day(3), updated_at=day(9))) == forge.as_item()


@pytest.mark.parametrize("source", ["forge", "file"])
def test_a_stored_date_in_the_future_freezes_nothing(source):
    real = record("Real", updated_at=day(1), source=source)
    assert either_way(record("Frozen", updated_at=datetime(2142, 1, 1, tzinfo=UTC)), real) == real.as_item()


def test_a_closing_date_with_no_state_closes():
    item = either_way(record(state="open", updated_at=day(1)), record(closed_at=day(2), updated_at=day(2)))
    assert (item.state, item.closed_at) == ("closed", day(2))


def test_a_file_that_cannot_tell_of_merges_does_not_undo_one():
    merged = record(merged_at=day(1), updated_at=day(1))
    assert either_way(merged, record(state="closed", updated_at=day(2))).state == "merged"


@pytest.mark.parametrize("length", [100, 300])
def test_a_whole_list_beats_a_newer_cut_one(length):
    whole = record(files=WHOLE, inferred=("files",), source="git")
    assert either_way(whole, record(files=WHOLE[:length], updated_at=day(9))).files == WHOLE


def test_a_deleted_account_is_no_author():
    assert PullRequest(title="Fix", author="ghost").author is None
