"""Measures whether scores from different repositories can be compared, as `find --in OWNER` must.

    python -m benchmarks.siblings split bips       # or ripgrep, ruff, bitcoin
    python -m benchmarks.siblings strangers
    python -m benchmarks.siblings tiny ruff

`split` deals a history into one large repository and many small ones, and compares the merged answer with
that of the whole history. `strangers` asks ripgrep's questions beside small slices of other projects.
`tiny` makes repositories of four pull requests, and searches each alone.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from random import Random
from tempfile import TemporaryDirectory

from benchmarks.corpora import WORK, Corpus
from benchmarks.measuring import print_table
from indexer import Index, Match, PullRequest
from indexer.model import Method
from indexer.refs import parse_repo

INDEX = Index(WORK / "siblings")
SIZES = [*[3, 5, 10, 20, 40] * 4, 100, 200]  # of the small repositories
METHODS: tuple[Method, ...] = ("full", "tfidf")
QUERIES = 100  # beside the known duplicates


def corpus(project: str) -> Corpus:
    return Corpus(project, True, project != "bitcoin")


def indexed(owner: str, deal: Callable[[], dict[str, list[PullRequest]]]) -> list[str]:
    if not INDEX.catalog.find(parse_repo(f"{owner}/large")):
        for name, pulls in sorted(deal().items(), reverse=True):  # the large one comes last
            INDEX.add(f"{owner}/{name}", pulls)
    return [repo.name for repo in INDEX.catalog.repositories() if repo.path.startswith(f"{owner}/")]


def dealt(project: str) -> dict[str, list[PullRequest]]:
    """Half of the known originals go to small repositories, which are then filled at random."""
    random, pulls = Random(0), corpus(project).pulls()
    originals = {original for _, original in corpus(project).pairs()[::2]}
    random.shuffle(pulls)
    pulls.sort(key=lambda pull: pull.number not in originals)
    small = pulls[: sum(SIZES)]
    random.shuffle(small)
    rest = iter(small)
    return {"large": pulls[len(small) :]} | {
        f"s{n}": list(islice(rest, size)) for n, size in enumerate(SIZES)
    }


def split(project: str) -> None:
    [whole] = indexed(f"whole-{project}", lambda: {"large": corpus(project).pulls()})
    names = indexed(f"split-{project}", lambda: dealt(project))
    homes = {pull.number: name for name in names for pull in INDEX.export(name, diffs=False)}
    pairs = {a: b for a, b in corpus(project).pairs() if a in homes and b in homes}
    rows = []
    for method in METHODS:
        counts: Counter[str] = Counter()
        for number in [*pairs, *Random(0).sample(sorted(homes), QUERIES)]:
            truth = INDEX.find(whole, number, method=method)
            found = INDEX.find(homes[number], number, method=method, also_in=names)
            counts["queries"] += 1
            counts["same first"] += _numbers(truth[:1]) == _numbers(found[:1])
            counts["same of five"] += len(_numbers(truth[:5]) & _numbers(found[:5]))
            counts["false likely"] += len(_likely(found) - _numbers(m for m in truth if _is_doubt(m)))
            counts["lost likely"] += len(_likely(truth) - _numbers(m for m in found if _is_doubt(m)))
            for name, matches in (("whole", truth), ("split", found)):
                counts[f"{name}, likely"] += len(_likely(matches))
                if counts["queries"] <= len(pairs):
                    counts[f"{name}, first"] += pairs[number] in _numbers(matches[:1])
                    counts[f"{name}, five"] += pairs[number] in _numbers(matches[:5])
        rows.append(
            [
                f"{project}, {method}",
                f"{counts['same first'] / counts['queries']:.0%}",
                f"{counts['same of five'] / counts['queries'] / 5:.0%}",
                *(f"{counts[f'split, {n}']} ({counts[f'whole, {n}']})" for n in ("first", "five", "likely")),
                counts["false likely"],
                counts["lost likely"],
            ]
        )
    recall = [f"Of {len(pairs)} originals, first", "in five"]
    print_table(["", "Same first", "Same top five", *recall, "Likely", "False", "Lost"], rows)


def strangers() -> None:
    def deal() -> dict[str, list[PullRequest]]:
        pulls = [Random(0).sample(corpus(project).pulls(), sum(SIZES)) for project in ("bips", "bitcoin")]
        rests = list(map(iter, pulls))
        small = {f"s{n}": list(islice(rests[n % 2], size)) for n, size in enumerate(SIZES)}
        return {"large": corpus("ripgrep").pulls()} | small

    names, rows = indexed("strangers", deal), []
    numbers = Random(0).sample([pull.number for pull in INDEX.export(names[0], diffs=False)], 2 * QUERIES)
    for method in METHODS:
        answers = [INDEX.find(names[0], number, method=method, also_in=names) for number in numbers]
        foreign = [[match for match in found if match.repo != names[0]] for found in answers]
        first = sum(found[:1] == others[:1] != [] for found, others in zip(answers, foreign, strict=True))
        verdicts = Counter(match.verdict for others in foreign for match in others)
        rows.append([method, first, verdicts.total(), verdicts["likely"], verdicts["possible"]])
    print_table([f"{len(numbers)} queries", "A stranger is first", "Listed", "Likely", "Possible"], rows)


def tiny(project: str) -> None:
    [whole] = indexed(f"whole-{project}", lambda: {"large": corpus(project).pulls()})
    numbers, random = [pull.number for pull in INDEX.export(whole, diffs=False)], Random(2)
    false: Counter[str | None] = Counter()
    with TemporaryDirectory() as folder, Index(folder) as index:

        def ask(four: list[int]) -> list[Match]:
            index.add(
                name := f"tiny/{'-'.join(map(str, four))}", [INDEX.get(whole, number) for number in four]
            )
            return index.find(name, four[-1])

        for start in random.sample(range(len(numbers) - 4), 3 * QUERIES):
            if doubts := list(filter(_is_doubt, ask(numbers[start : start + 4]))):
                true = _numbers(filter(_is_doubt, INDEX.find(whole, numbers[start + 3], k=30)))
                false.update(match.verdict for match in doubts if match.number not in true)
        pairs = [pair for pair in corpus(project).pairs() if set(pair) <= set(numbers)]
        found = sum(b in _likely(ask([*random.sample(numbers, 2), b, a])) for a, b in pairs)
    row = [project, false["likely"], false["possible"], f"{found} of {len(pairs)}"]
    print_table([f"{3 * QUERIES} runs of four", "False likely", "False possible", "Duplicates likely"], [row])


def _numbers(matches: Iterable[Match]) -> set[int]:
    return {match.number for match in matches}


def _likely(matches: Iterable[Match]) -> set[int]:
    return _numbers(match for match in matches if match.verdict == "likely")


def _is_doubt(match: Match) -> bool:
    return match.verdict in ("likely", "possible")


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"split": split, "strangers": strangers, "tiny": tiny}
    commands[sys.argv[1]](*sys.argv[2:])
