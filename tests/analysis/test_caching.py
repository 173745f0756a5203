"""Long texts cannot fill a cache."""

from indexer.analysis.caching import text_cache


def test_short_texts_stay_and_long_ones_are_bounded_by_their_size():
    length = text_cache(10_000)(lambda text: len(text))
    assert [length(str(number % 100)) for number in range(1000)][-1] == 2
    assert length.cache_info().misses == 100
    for number in range(1000):
        assert length(f"{number:>100000}") == 100_000
        assert length.cache_info().currsize <= 200
