"""Our queries, and the stand-in, against the schema that GitHub publishes."""

from functools import partial

import pytest
from graphql import coerce_input_value, parse, validate

from indexer.forges.github import queries
from tests.support.github_shapes import SCHEMA


@pytest.mark.parametrize(
    "build", [queries.list_query, partial(queries.list_query, only_open=True), queries.item_query]
)
@pytest.mark.parametrize("kind", ["pull", "issue"])
def test_the_queries_are_valid(published, build, kind):
    whole = queries.FIELDS[kind] + queries.EVENTS + (queries.FILES if kind == "pull" else "")
    for fields in (whole, queries.DATES, queries.DELETIONS):
        assert validate(published, parse(build(kind, fields))) == []
    assert validate(published, parse(build(kind, "draft"))) != []


@pytest.mark.parametrize("kind", ["pull", "issue"])
def test_the_standings_query_is_valid(published, kind):
    assert validate(published, parse(queries.standings_query(kind, [1, 2]))) == []


def test_the_query_for_an_owner_is_valid(published):
    assert validate(published, parse(queries.REPOSITORIES)) == []


def test_the_orders_are_valid(published):
    for order in queries.ORDERS.values():
        assert coerce_input_value(order, published.type_map["IssueOrder"]) == order


def test_the_stand_in_has_githubs_types(published):
    for name, ours in SCHEMA.type_map.items():
        for field, definition in getattr(ours, "fields", {}).items():
            assert str(definition.type) == str(published.type_map[name].fields[field].type), (name, field)
