"""Counts and scores stay exact under edits, rival writers, lost replies and kills."""

import json
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import pytest
from msgspec import structs

from indexer import Index, PullRequest
from indexer.analysis.bags import count_terms, field_of
from indexer.analysis.fields import FIELD
from indexer.analysis.tfidf import cosines, inverse_norms, query_vector
from indexer.errors import StoreError
from indexer.model import Changes, Record
from indexer.ranking import fixes
from indexer.ranking.query import _ISSUE_RETRIEVAL, _RETRIEVAL
from indexer.stores.elastic import transport
from indexer.stores.elastic.documents import SEARCHED
from tests.support.elastic_checks import (
    REPO,
    assert_frequencies,
    assert_sound,
    key_of,
    name_of,
    records,
    sources,
)
from tests.support.elastic_proxy import proxy_for
from tests.support.quick_sync import fill, run
from tests.support.reference import Reference, assert_exact, random_pulls
from tests.support.search_server import client_for


def version(pulls, hour):
    moment = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=hour)
    return [structs.replace(pull, updated_at=moment) for pull in pulls]


@pytest.mark.parametrize("seed", range(3))
def test_frequencies_follow_any_run_of_changes(elastic_url, seed):
    rng, held, seen = random.Random(seed), {}, []
    with Index(elastic_url) as one, Index(elastic_url) as other, Index(elastic_url) as idle:
        for step in range(16):
            numbers = rng.sample(range(1, 400), rng.choice([1, 1, 5, 40, 150]))
            writer = rng.choice([one, other])
            if held and rng.random() < 0.3:
                assert writer.store.remove(key_of(writer), numbers) == sum(
                    bool(held.pop(n, None)) for n in numbers
                )
            else:
                seen += (pulls := random_pulls(numbers, seed=rng.randrange(3)))
                writer.add(REPO, pulls)
                held |= {pull.number: pull for pull in pulls}
            for reader in (one, other) if step % 5 else (one, other, idle):
                assert_frequencies(reader, list(held.values()), seen)
    assert assert_sound(elastic_url, seen) == [held[number] for number in sorted(held)]


def test_the_engine_itself_computes_the_sum_of_cosines(elastic_url):
    pulls = random_pulls(range(1, 301))
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as index:
        index.add("acme/other", random_pulls(range(1, 301), seed=1))
        index.add(REPO, pulls)
        query = random_pulls([0], seed=7)[0]
        index.find(REPO, query, method="tfidf")
        [search] = [request for request in proxy.requests if b"function_score" in request.body]
        found = proxy.forward(search)[1]["hits"]["hits"]
    expected = Reference(pulls).best(query, len(found))
    assert len(found) < 40
    assert [hit["_score"] for hit in found] == pytest.approx([score for _, score in expected], abs=1e-5)


def test_candidates_are_the_best_by_the_sum_of_cosines(elastic_url):
    pulls = random_pulls(range(1, 501))
    with Index(elastic_url) as index:
        index.add(REPO, pulls)
        history = index.history(REPO)
        bag = count_terms([pulls[400]])
        wanted = SEARCHED[field_of(bag.keys)]
        keys = bag.keys[wanted]
        query = query_vector(keys, bag.counts[wanted], history.frequencies(keys), history.size)
        everything = cosines(query, *history.rows(range(1, 300))).sum(axis=1)
        bags, norms = history.candidates(query, 30, 300)
    assert bags.numbers.max() < 300
    found = np.sort(cosines(query, bags, norms).sum(axis=1))
    np.testing.assert_allclose(found, np.sort(everything)[-30:], rtol=0.01)


def test_the_engine_searches_every_field_that_picks_candidates():
    used = _RETRIEVAL | _ISSUE_RETRIEVAL | fixes._RETRIEVAL
    assert SEARCHED.nonzero()[0].tolist() == sorted(FIELD[name] for name in used)


def test_norms_renew_themselves_as_a_repository_grows(elastic_url):
    pulls = random_pulls(range(1, 401))
    with Index(elastic_url) as index:
        for start in range(0, 400, 20):
            index.add(REPO, pulls[start : start + 20])
            [head] = sources(elastic_url, "snapshot").values()
            assert head["totals"]["size"] >= (start + 20) * 15 / 16
            assert head["totals"]["lag"] == 0
        history = index.history(REPO)
        bags, norms = history.rows([1])
        np.testing.assert_array_equal(bags.keys, count_terms(pulls[:1]).keys)
        np.testing.assert_allclose(norms, inverse_norms(bags, history.frequencies(bags.keys), 400), rtol=0.05)


def written_records(proxy):
    return sum(request.body.count(b'"kind":"pull"') for request in proxy.requests if request.is_bulk)


def test_a_first_sync_indexes_the_terms_of_each_record_once(elastic_url, github):
    fill(github, 600)
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as index:
        run(index, issues=False)
        assert 600 < written_records(proxy) <= 1200
        assert sum(request.body.count(b'"text_bag":') for request in proxy.requests if request.is_bulk) == 600
    [head] = sources(elastic_url, "snapshot").values()
    assert (head["totals"]["size"], head["totals"]["lag"], sources(elastic_url, "change")) == (600, 0, {})


def test_answers_are_exact_in_the_middle_of_a_load_and_after_one_that_fails(elastic_url):
    pulls = random_pulls(range(1, 1501))
    with Index(elastic_url) as index:
        with pytest.raises(KeyboardInterrupt), index.store.loading():
            for end in range(300, 1501, 300):
                index.add(REPO, pulls[end - 300 : end])
                assert assert_sound(elastic_url) == pulls[:end]
            raise KeyboardInterrupt
        index.add(REPO, [])
    assert [head["totals"]["lag"] for head in sources(elastic_url, "snapshot").values()] == [0]


def test_a_first_load_survives_removals_and_other_writers(elastic_url, caplog):
    caplog.set_level("WARNING")
    pulls, edited = random_pulls(range(1, 301)), random_pulls([5, 301], seed=1)
    with Index(elastic_url) as loader, ThreadPoolExecutor(1) as outside, loader.store.loading():
        loader.add(REPO, pulls[:200])
        assert loader.store.remove(key_of(loader), [1, 2, 999]) == 2
        assert loader.get(REPO, 3) == pulls[2] and not caplog.text  # that needs no copy
        outside.submit(loader.add, REPO, edited).result()
        loader.add(REPO, pulls[200:])
    assert assert_sound(elastic_url, pulls) == [*pulls[2:4], edited[0], *pulls[5:], edited[1]]
    assert not caplog.text


def test_between_syncs_a_write_of_one_record_leaves_the_other_norms_alone(elastic_url):
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as index:
        index.add(REPO, random_pulls(range(1, 201)))
        for number in range(201, 216):
            proxy.requests.clear()
            index.add(REPO, random_pulls([number], seed=number))
            assert written_records(proxy) == 1
            with index.store.loading():  # a sync that finds nothing new
                index.add(REPO, [])


def test_a_query_takes_four_requests_and_its_counterpart_one(elastic_url):
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as index:
        index.add(REPO, random_pulls(range(1, 301)))
        index.store.add(f"{key_of(index)}#issue", [Record(number=301, title="Zebra", kind="issue")])
        for _ in range(3):  # the second ties the name to a revision of the catalog
            proxy.requests.clear()
            assert len(index.find(REPO, 5)) == 10
        assert len(proxy.requests) == 4
        history = index.history(REPO)
        proxy.requests.clear()
        assert history.counterpart.size == 1 and history.counterpart.snapshot.indexed_at
        assert len(proxy.requests) == 1


def test_adding_one_and_finding_take_few_small_requests(elastic_url):
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as index:
        index.add(REPO, random_pulls(range(1, 2001)))
        proxy.requests.clear()
        index.add(REPO, random_pulls([2001], seed=1))
        assert len(proxy.requests) <= 8
        assert sum(len(request.body) for request in proxy.requests) < 20_000
        for _ in range(2):  # the second ties the name to a revision of the catalog
            index.find(REPO, 5, method="tfidf")
        proxy.requests.clear()
        index.find(REPO, 5, method="tfidf")
        assert len(proxy.requests) <= 4


def test_frequencies_are_fetched_once_and_then_only_their_changes(elastic_url):
    pulls = random_pulls(range(1, 2001))
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as reader, Index(elastic_url) as writer:

        def requests_to_read():
            history = reader.history(REPO)
            proxy.requests.clear()
            for pull in pulls[:5]:
                history.frequencies(count_terms([pull]).keys)
            return len(proxy.requests)

        writer.add(REPO, pulls)
        writer.add(REPO, random_pulls([5, 2001], seed=1))
        assert [requests_to_read(), requests_to_read()] == [3, 0]  # the head, the pages and the changes
        writer.add(REPO, random_pulls([5, 6, 2001], seed=2))
        writer.remove(REPO, [7])
        assert [requests_to_read(), requests_to_read()] == [1, 0]


def test_full_gives_the_embedded_verdicts_after_each_small_write(elastic_url, embedded):
    pulls = random_pulls(range(1, 801))
    twin = PullRequest(title="Stop the zebra from grazing", body="It eats quokka fodder.", files=("zoo.py",))
    with Index(elastic_url) as writer, Index(elastic_url) as reader:
        for index in (writer, embedded):
            index.add(REPO, pulls)
        for number in (801, 802, 7, 803, 8, 804):
            for index in (writer, embedded):
                index.add(REPO, [structs.replace(twin, number=number)])
            ours, theirs = (
                {match.number: match.verdict for match in index.find(REPO, 801) if match.verdict}
                for index in (reader, embedded)
            )
            assert ours == theirs
        assert ours


def test_a_write_that_misses_a_new_snapshot_is_still_counted(elastic_url):
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as slow, Index(elastic_url) as quick:
        quick.add(REPO, first := random_pulls(range(1, 301)))

        def overtaken(request):
            if request.is_bulk:
                proxy.answer = checked
                quick.add(REPO, random_pulls(range(301, 451)))
            return proxy.forward(request)

        def checked(request):
            assert_frequencies(quick, records(quick), first)
            return proxy.forward(request)

        proxy.answer = overtaken
        assert slow.add(REPO, random_pulls([5, 451], seed=1)) == Changes(added=1, updated=1)
    [head] = sources(elastic_url, "snapshot").values()
    assert head["totals"]["size"] == len(assert_sound(elastic_url, first)) == 451


def test_a_first_load_that_was_cut_off_is_listed_and_can_be_removed(elastic_url):
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as doomed:
        proxy.answer = cutting(proxy, 2)
        with pytest.raises(StoreError, match="Cannot reach"):
            doomed.add(REPO, random_pulls(range(1, 101)))
    with Index(elastic_url) as index:
        assert [status.repo for status in index.status()] == [REPO]
        index.remove(REPO)
        assert (index.status(), sources(elastic_url, "pull")) == ([], {})


def test_an_older_version_never_overwrites_one_that_slipped_in(elastic_url):
    newer, older = version(random_pulls([1, 2], seed=1), 2), version(random_pulls([1, 2], seed=2), 1)
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as slow, Index(elastic_url) as quick:
        quick.add(REPO, version(random_pulls([1]), 0))

        def overtaken(request):
            if request.is_bulk:
                proxy.answer = proxy.forward
                quick.add(REPO, newer)
            return proxy.forward(request)

        proxy.answer = overtaken
        assert slow.add(REPO, older) == Changes(unchanged=2)
        assert_frequencies(slow, newer, older)
    assert assert_sound(elastic_url, older) == newer


def test_rival_writers_of_the_same_pull_requests_end_with_the_newest(elastic_url):
    versions = [version(random_pulls(range(1, 601), seed=hour), hour) for hour in range(4)]

    def write(pulls):
        with Index(elastic_url) as index:
            return index.add(REPO, pulls)

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, versions[::-1]), Changes()).added == 600
    assert assert_sound(elastic_url, versions[0]) == versions[-1]


def test_rival_writers_leave_a_snapshot_that_needs_no_recount(elastic_url):
    def write(seed):
        rng = random.Random(seed)
        with Index(elastic_url) as index:
            for step in range(8):
                index.add(REPO, random_pulls(rng.sample(range(1, 700), rng.choice([1, 5, 60])), seed=step))
                index.store.remove(key_of(index), rng.sample(range(1, 700), step % 2))

    with Index(elastic_url) as index, ThreadPoolExecutor(4) as pool:
        index.add(REPO, first := random_pulls(range(1, 601), seed=9))
        list(pool.map(write, range(4)))
    pulls = assert_sound(elastic_url, first)
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as reader:
        assert_frequencies(reader, pulls)
        assert not any(b'"sort":"number"' in request.body for request in proxy.requests)


def test_a_write_whose_reply_was_lost_counts_once(elastic_url):
    pulls, answered = random_pulls(range(1, 151)), set()
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as index:

        def forgetful(request):
            reply = proxy.forward(request)
            if "/_bulk" in request.path and request.body not in answered:
                return answered.add(request.body)
            return reply

        proxy.answer = forgetful
        assert index.add(REPO, pulls) == Changes(added=150)
    assert assert_sound(elastic_url) == pulls
    assert len(sources(elastic_url, "page")) > 0


def test_a_writer_cut_off_in_any_bulk_leaves_exact_answers(elastic_url):
    with Index(elastic_url) as index:
        index.add(REPO, random_pulls(range(1, 201)))
        for allowed in range(1, 8):
            pulls = random_pulls(range(100, 200 + 30 * allowed), seed=allowed)
            with proxy_for(elastic_url) as proxy, Index(proxy.url) as doomed:
                proxy.answer = cutting(proxy, allowed)
                with pytest.raises(StoreError, match="Cannot reach"):
                    doomed.add(REPO, pulls)
            sources(elastic_url, "pull")  # a refresh, which lays bare whatever got through
            assert_frequencies(index, assert_sound(elastic_url, pulls), pulls)
            index.add(REPO, pulls)
            assert assert_sound(elastic_url)[99:] == pulls


def cutting(proxy, allowed):
    """Delivers three quarters of one bulk, and nothing after it."""

    def answer(request):
        bulks = sum(seen.is_bulk for seen in proxy.requests)
        if bulks < allowed:
            return proxy.forward(request)
        if bulks == allowed and request.is_bulk:
            lines = request.body.splitlines(keepends=True)
            request.body = b"".join(lines[: max(len(lines) * 3 // 8, 1) * 2])
            proxy.forward(request)
        return None

    return answer


def test_a_killed_command_can_be_run_again(elastic_url, tmp_path, prdup):
    pulls, file = random_pulls(range(1, 2501), seed=1), tmp_path / "pulls.jsonl"
    file.write_bytes(msgspec.json.Encoder().encode_lines(pulls))
    with Index(elastic_url) as index:
        index.add(REPO, random_pulls(range(1, 301)))
    with proxy_for(elastic_url) as proxy:
        command = [sys.executable, "-m", "indexer", "index", REPO, "--file", file, "--store", proxy.url]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as writer:
            while writer.poll() is None and sum(request.is_bulk for request in proxy.requests) < 3:
                time.sleep(0.005)
            writer.kill()
    prdup("index", REPO, "--file", file, "--store", elastic_url)
    assert assert_sound(elastic_url) == pulls


def test_a_full_disk_is_named_and_loses_nothing(elastic_url, monkeypatch):
    monkeypatch.setattr(transport, "DEADLINE_SECONDS", 0)
    held, more = random_pulls(range(1, 51)), random_pulls(range(40, 101), seed=1)
    with Index(elastic_url) as index, closing(client_for(elastic_url)) as raw:
        index.add(REPO, held)
        # The block that the server sets when its disk fills.
        block = "index.blocks.read_only_allow_delete"
        raw.indices.put_settings(index=name_of(elastic_url), settings={block: True})
        with pytest.raises(StoreError, match="out of disk space"):
            index.add(REPO, more)
        assert assert_sound(elastic_url, more) == held
        raw.indices.put_settings(index=name_of(elastic_url), settings={block: None})
        assert index.add(REPO, more) == Changes(added=50, updated=11)


@pytest.mark.parametrize("kind", ["page", "snapshot"])
def test_lost_derived_documents_change_no_answer(elastic_url, kind):
    first = random_pulls(range(1, 301))
    with Index(elastic_url) as index, closing(client_for(elastic_url)) as raw:
        index.add(REPO, first)
        index.add(REPO, random_pulls([7], seed=1))
        lost = sources(elastic_url, kind)
        assert lost
        for one in lost:
            raw.delete(index=name_of(elastic_url), id=one, routing=key_of(index))
    assert len(assert_sound(elastic_url, first)) == 300


def test_a_search_outlives_the_snapshot_that_it_began_with(elastic_url):
    pulls = random_pulls(range(1, 301))
    with Index(elastic_url) as writer, Index(elastic_url) as reader:
        writer.add(REPO, random_pulls(range(1, 301), seed=1))
        history, pages = reader.history(REPO), sources(elastic_url, "page")
        writer.add(REPO, pulls)
        assert not pages.keys() & sources(elastic_url, "page").keys()
        keys, counts = np.unique(count_terms(pulls).keys, return_counts=True)
        np.testing.assert_array_equal(history.frequencies(keys), counts)


def test_ties_go_to_the_lower_number_though_their_norms_differ_in_age(elastic_url):
    twins = [PullRequest(number=number, title="Update zebra changelog") for number in range(1, 61)]
    pulls = twins + random_pulls(range(61, 2001))
    with Index(elastic_url) as index:
        index.add(REPO, pulls[50:])
        index.add(REPO, twins[25:50])
        index.add(REPO, twins[:25])
        assert_exact(index, REPO, Reference(pulls), twins[40], k=5)


def test_thousands_of_marks_are_all_read(elastic_url):
    others = tuple(range(2, 2502))
    with Index(elastic_url) as writer, Index(elastic_url) as reader:
        writer.add(REPO, [PullRequest(number=1, title="Fix", distinct_from=others)])
        assert reader.history(REPO).marks[1] == dict.fromkeys(others, "distinct")
        for mark in ("duplicate", "distinct", None):
            writer.mark(REPO, 1, 2, mark)
            assert reader.history(REPO).marks[1].get(2) == mark


def test_export_piped_into_index_moves_a_repository(elastic_url, embedded, prdup):
    embedded.add(REPO, random_pulls(range(1, 51)))
    embedded.mark(REPO, 1, 2, "duplicate")
    exported = prdup("export", REPO).stdout
    prdup("index", REPO, "--file", "-", "--store", elastic_url, input=exported)
    assert prdup("export", REPO, "--store", elastic_url).stdout == exported
    found = prdup("find", REPO, 9, "--method", "tfidf", "--json", "--store", elastic_url).stdout
    assert [match["number"] for match in json.loads(found)["matches"]] == [
        match.number for match in embedded.find(REPO, 9, method="tfidf")
    ]
