"""Which commits are a pull request's own, and whether it was merged."""

import random
from datetime import timedelta

import pytest

from tests.support.gitrepo import START, read


def gist(pull):
    return pull.title, pull.files, pull.state


def test_an_unmerged_pull_request_is_the_commits_on_no_branch(shop):
    head = shop.pull(
        1, ("Round totals\n\nHalf up.", {"cart.rb": "round\n"}), ("Test it", {"test.rb": "ok\n"})
    )
    shop.commit("Unrelated", {"other.rb": "x\n"})
    pull = read(shop)[1]
    assert gist(pull) == ("Round totals", ("cart.rb", "test.rb"), None)
    assert (pull.body, pull.author, pull.commit) == ("Half up.\n\nTest it", "Alice", head)
    assert (pull.created_at, pull.updated_at) == (START + timedelta(minutes=7), None)
    assert pull.inferred == ("title", "body", "author", "created_at", "files")


def test_a_merged_one_takes_nothing_from_the_merge_commit(shop):
    shop.pull(1, ("First", {"a": "1\n"}), ("Second", {"b": "2\n"}))
    shop.commit("Unrelated", {"other": "x\n"})
    shop.merge(1, "Merge pull request #1 from fork/topic\n\nThe maintainer's words")
    pull = read(shop)[1]
    assert (*gist(pull), pull.body, pull.merged_at) == ("First", ("a", "b"), "merged", "Second", shop.now)
    assert {"state", "merged_at"} < set(pull.inferred)


@pytest.mark.parametrize("ending", ["open", "merge", "fast-forward"])
def test_a_base_branch_that_was_merged_in_is_left_out(shop, ending):
    head = shop.pull(1, ("Mine", {"a": "1\n"}))
    shop.commit("A stranger's", {"other": "x\n"})
    shop.git("switch", "--detach", head)
    shop.merge("main")
    head = shop.push(1)
    if ending == "merge":
        shop.merge(1)
    elif ending == "fast-forward":
        shop.git("merge", "--ff-only", head)
    pull = read(shop)[1]
    assert (*gist(pull), pull.body) == ("Mine", ("a",), None if ending == "open" else "merged", "")


def test_work_that_starts_off_the_first_parent_chain_gets_no_strangers_commits(shop):
    first = shop.pull(1, ("A stranger's", {"a": "1\n"}))
    shop.commit("Unrelated", {"other": "x\n"})
    shop.merge(1)
    shop.pull(2, ("Open", {"b": "2\n"}), start=first)
    shop.pull(3, ("Merged", {"c": "3\n"}), start=first)
    shop.merge(3)
    pulls = read(shop)
    assert [gist(pulls[2]), gist(pulls[3])] == [("Open", ("b",), None), ("Merged", ("c",), "merged")]


def test_a_fast_forwarded_one_is_its_head_even_when_another_merges_it_in(shop):
    old = shop.pull(2, ("Old work", {"old": "x\n"}))
    shop.commit("A stranger's", {"other": "x\n"})
    shop.git("merge", "--ff-only", shop.pull(1, ("Mine", {"a": "1\n"})))
    shop.git("switch", "--detach", old)
    shop.merge("main")
    shop.push(2)
    shop.merge(2)
    pulls = read(shop)
    assert [gist(pulls[1]), gist(pulls[2])] == [("Mine", ("a",), "merged"), ("Old work", ("old",), "merged")]


def test_squashes_and_rebasing_tools_show_a_merge(shop):
    for number in (1, 2, 3):
        shop.pull(number, (f"Work {number}", {f"f{number}": "x\n"}))
    shop.squash(1, "Reworded by the maintainer")
    shop.git("switch", "--create", "rebased")
    shop.git("cherry-pick", "refs/pull/2/head")
    shop.git("switch", "main")
    shop.merge("rebased", "bug #2 Work 2 (alice)")
    shop.commit("Fix #3 another way", {"other": "x\n"})
    assert [gist(pull) for pull in read(shop).values()] == [
        ("Work 1", ("f1",), "merged"),
        ("Work 2", ("f2",), "merged"),
        ("Work 3", ("f3",), None),
    ]


def test_a_forks_own_merge_does_not_merge_ours_of_that_number(shop):
    shop.pull(1, ("Rejected", {"a": "1\n"}))
    shop.merge(shop.pull(2, ("Other", {"b": "1\n"})), "Merge pull request #1 from friend/topic")
    assert [pull.state for pull in read(shop).values()] == [None, "merged"]


def test_a_topic_branch_is_no_base_and_a_release_branch_is(shop):
    shop.git("switch", "--create", "lts")
    shop.commit("Release work", {"version": "1\n"})
    head = shop.pull(1, ("Backport", {"a": "1\n"}), ("More", {"b": "1\n"}), start="lts")
    shop.git("branch", "backport", head)
    shop.git("switch", "--create", "ahead", head)
    shop.commit("Not pushed yet", {"c": "1\n"})
    assert gist(read(shop)[1]) == ("Backport", ("a", "b"), None)


def test_a_deleted_base_branch_is_left_out_and_a_cherry_pick_is_not(shop):
    shop.pull(1, ("Parser, part one", {"a": "1\n"}))
    shop.git("switch", "--detach")
    shop.squash(1, "Parser, part one")
    shop.pull(2, ("Parser, part two", {"b": "1\n"}), start="HEAD")
    shop.pull(3, ("Fix", {"c": "1\n"}))
    shop.squash(3, "Fix")
    shop.pull(4, ("Fix (#3)", {"c": "1\n"}), ("Adapt", {"d": "1\n"}), start="main~")
    pulls = read(shop)
    assert [gist(pulls[2]), gist(pulls[4])] == [
        ("Parser, part two", ("b",), None),
        ("Fix (#3)", ("c", "d"), None),
    ]


def test_one_opened_from_the_base_branch_by_mistake_copies_nobody(shop):
    shop.pull(1, ("Real work", {"a": "1\n"}))
    shop.merge(1)
    shop.push(2)
    pull = read(shop)[2]
    assert (*gist(pull), pull.diff) == ("", (), None, "")


def test_of_two_with_one_head_only_the_named_one_is_merged(shop):
    shop.pull(2, start=shop.pull(1, ("Work", {"a": "1\n"}), ("More", {"b": "1\n"})))
    shop.merge(2)
    assert [gist(pull) for pull in read(shop).values()] == [
        ("Work", ("a", "b"), None),
        ("Work", ("a", "b"), "merged"),
    ]


def test_an_unrelated_history_is_read(shop):
    shop.git("switch", "--orphan", "alone")
    shop.commit("From nothing", {"a": "1\n"})
    shop.push(1)
    assert gist(read(shop)[1]) == ("From nothing", ("a",), None)


@pytest.mark.parametrize("seed", range(4))
def test_in_a_random_history_each_gets_exactly_its_own_files(shop, seed):
    dice, own, merged = random.Random(seed), {}, set()
    for step in range(45):
        waiting = sorted(own.keys() - merged)
        number = dice.choice(waiting) if waiting else 0
        action = (
            dice.choice(["open", "open", "extend", "update", "merge", "squash", "direct"])
            if waiting
            else "open"
        )
        commit = (f"step{step}", {f"step{step}": f"{step}\n"})
        if action == "open":
            number = len(own) + 1
            shop.pull(number, commit, start=dice.choice(shop.git("rev-list", "main").split()))
        elif action == "extend":
            shop.pull(number, commit, start=f"refs/pull/{number}/head")
        elif action == "update":
            shop.git("switch", "--detach", f"refs/pull/{number}/head")
            shop.merge("main")
            shop.push(number)
        elif action == "direct":
            shop.commit(*commit)
        else:
            shop.merge(number) if action == "merge" else shop.squash(number, "Squashed")
            merged.add(number)
        if action in ("open", "extend"):
            own.setdefault(number, []).append(commit[0])
    assert {number: gist(pull) for number, pull in read(shop).items()} == {
        number: (steps[0], tuple(sorted(steps)), "merged" if number in merged else None)
        for number, steps in own.items()
    }
