"""Finds the pull requests that address an issue, and the open issues that a pull request addresses."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from indexer.analysis.bags import Floats, count_parts, term_key, term_keys, times_of
from indexer.analysis.fields import FIELD, TEXT_FIELDS
from indexer.analysis.parts import all_parts, periods
from indexer.analysis.tfidf import Vector, query_vector
from indexer.forges.conventions import conventions, heading
from indexer.model import AFTER_ALL, Match, PullRequest, Record, Relation
from indexer.ranking import wording
from indexer.ranking.changes import Change
from indexer.ranking.evidence import DAY, USUAL_DAYS, Evidence
from indexer.ranking.issues import Features, our_title_held, weighted
from indexer.ranking.query import OPENING_WORDS, Query, own_words
from indexer.ranking.reasons import Explainer
from indexer.ranking.verdicts import LIKELY, verdict_of
from indexer.stores.protocol import History

FILE = Path(__file__).with_name("fixes.json")
ALIKE = 10  # how many of the most alike issues count

_PULLS, _ISSUES = 200, 20  # candidates
_RETRIEVAL = {"words": 1.0, "spelling": 0.4, "summary": 0.4, "references": 0.3, "added": 0.2}
_PERIODS = (0.8, 0.8, 0.4, 0.4)
_HELPFUL, _WANTED = 3.0, 1000.0  # in retrieval, a citation that may lead to a fix, and one that must be found
_CITING, _ABANDONED = 1.0, -1.2  # in the order, for citing the issue, and for being closed without merging
_SUREST_GUESS = 0.69  # no kind of guess is right often enough to be `likely`
_INHERITED = 0.55  # what seems a duplicate of a fixed issue is often a follow-up to its fix
_SIMILAR = 0.03  # the score of another issue from which its fix is worth pointing out
_REFERENCES = FIELD["references"]
_UMBRELLA_TITLE = re.compile(r"(?i)\btracking issue\b|^\W*(?:tracking|umbrella|meta|epic)\s*[]:)]|☂")
_TASK = re.compile(r"^[ \t]*[-*] \[[ xX]\] (?!I\b)", re.MULTILINE)  # a form's boxes say "I have searched"


class Weights(msgspec.Struct, frozen=True):
    """One weighted sum orders the candidates, and another gives the log odds that each is a fix."""

    merit: dict[str, float]
    log_odds: dict[str, float]

    def assess(self, features: Features) -> tuple[Floats, Floats]:
        """Return each candidate's merit and probability."""
        standing = self.standing(features)
        return standing["merit"], 1 / (1 + np.exp(-weighted(standing, self.log_odds)))

    def standing(self, features: Features) -> Features:
        """Add the features that only the odds read, such as how far each stands out from the rest."""
        merit = weighted(features, self.merit)
        share = merit - np.logaddexp.reduce(merit)
        return features | {"merit": merit, "log share": share, "constant": np.ones(len(merit))}


@cache
def shipped() -> dict[str, Weights]:
    """Return the weights for each kind of candidate. `python -m benchmarks.fixes fit` writes them."""
    return msgspec.json.decode(FILE.read_bytes(), type=dict[str, Weights])


class CrossQuery(Query):
    """This asks about an item of `home` among the other kind. `favoured` keys weigh in retrieval alone."""

    def __init__(self, history: History, item: PullRequest, home: History) -> None:
        self.history, self.written, self.retrieval = history, item, _RETRIEVAL
        self.pull = PullRequest(title=item.title, body=own_words(home, item), author=item.author)
        self.change, self.citations = Change(self.pull, history.repo, (), [], ()), {}
        self.favoured: dict[int, float] = {}
        self.parts = parts = all_parts(self.pull)
        lines, opening = parts.pop("sentences"), parts["body"][:OPENING_WORDS]
        del parts["period"]
        if history.kind == "pull":  # its code may hold the words of the report, and its tests the example
            parts |= {"opening": opening, "prose": [*parts["title"], *parts["body"]], "added": lines}
        else:
            parts["summary"] = [*parts["title"], *parts["title"], *opening]
        keys, counts = count_parts(parts)
        theirs, size = np.minimum(history.frequencies(keys), history.size) + 1, history.size + 1
        # A word that most reports use tells little, however rare it is among pull requests.
        ours = home.frequencies(keys) * size / (home.size + 1)
        blended = np.where(ours > 0, ours**0.75 * theirs**0.25, theirs)
        self.direct = Vector(keys, theirs, query_vector(keys, counts, blended, size).weights)

    def for_retrieval(self) -> Vector:
        text = super().for_retrieval()
        weights = dict(zip(text.keys.tolist(), text.weights.tolist(), strict=True)) | self.favoured
        keys = np.array(sorted(weights), np.int64)
        return Vector(keys, np.ones_like(keys), np.array([weights[key] for key in keys.tolist()]))


class Search:
    """A search holds the candidates of one kind for an item of the other."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self._explainer = evidence, Explainer(evidence)

    def features(self) -> Features:
        """Return the features by name."""
        evidence = self.evidence
        roots = ("title", "description", "words", "spelling", "summary", "net_change")
        return {f"{field}: root cosine": np.sqrt(evidence.cosine(field)) for field in roots} | {
            "words: log cosine": np.log1p(50 * evidence.cosine("words")),
            "words: rarest shared": evidence.rarest[:, FIELD["words"]],
            "words: share of our title": our_title_held(evidence),
            "spelling: log rare shared": np.log1p(evidence.mass[:, FIELD["spelling"]]),
            "added: log rare shared": np.log1p(evidence.mass[:, FIELD["added"]]),
        }

    def match(self, row: int, item: PullRequest, score: float, relation: Relation, why: str | None) -> Match:
        """Describe one candidate."""
        evidence, score = self.evidence, int(score * 1e4) / 1e4
        fields = {name: round(float(evidence.cosine(name)[row]), 4) for name in (*TEXT_FIELDS, "words")}
        reasons = tuple(filter(None, (why, *self._explainer.reasons(row, item))))
        verdict = None if relation == "closes" else verdict_of(score, None)
        return Match(*heading(evidence.query.history.repo, item), score, verdict, fields, reasons, relation)

    def _days_after(self) -> Floats:
        """Return when each candidate was opened and ended. The latest date stands in for the present."""
        item, times = self.evidence.query.written, self.evidence.bags.times.T
        start = times_of(item)[0]
        now = np.fmax.reduce(times, axis=None, initial=start)
        start = now if np.isnan(start) and not item.number else start
        return np.nan_to_num((np.fmin(times, [[np.nan], [now]]) - start) / DAY, nan=USUAL_DAYS)


class PullSearch(Search):
    """These may fix an issue of the repository `home`. `alike` has the scores of the issues most like it."""

    def __init__(
        self, pulls: History, home: History, issue: Record, alike: Mapping[int, float], k: int = 0
    ) -> None:
        self._number, self._alike, self._repo = issue.number, alike, home.repo
        self._prefix = "" if pulls.repo.key == home.repo.key else f"{home.repo.address.last_name}#"
        query = CrossQuery(
            pulls, wording.without_numbers(issue) if self._prefix else issue, home.counterpart or home
        )
        self._is_umbrella = is_umbrella(home.counterpart or home, issue)
        claims = [self._key(n) for n, same in {**alike, issue.number: 1}.items() if n and same >= LIKELY]
        windows = term_keys(FIELD["period"], periods(self._place(query))).tolist()
        query.favoured = {
            **dict(zip(windows, _PERIODS, strict=True)),
            **{self._key(number): _HELPFUL * same**0.5 for number, same in alike.items()},
            **dict.fromkeys(claims, _WANTED),
        }
        claimants = int(pulls.frequencies(np.array(sorted(claims), np.int64)).sum())
        super().__init__(Evidence(query, max(_PULLS, k) + claimants, AFTER_ALL))
        self._citing, self._cited = self.evidence.entries("references")

    def features(self) -> Features:
        """Return the features. Only "named" reads the issue's number, and none reads how it ended."""
        evidence, text = self.evidence, super().features()
        mark = conventions(evidence.query.history.repo).pull_sign.strip("#")
        names = term_keys(_REFERENCES, (f"{mark}{n}" for n in evidence.numbers.tolist()))
        distinct, places = np.unique(names, return_inverse=True)
        odds = np.exp(9 * text["words: root cosine"] + 6 * text["spelling: root cosine"])
        opened, ended = self._days_after()
        # Time counts in units of how long the project's pull requests stay open.
        pace = np.expm1(np.log1p((ended - opened).clip(0.1)).mean()) / 2
        return text | {
            "named": self._citations({self._number: 1}),
            "umbrella": np.full(len(names), self._is_umbrella),
            "cites a like issue": np.sqrt(self._citations(self._alike)),
            "cited by like ones": np.sqrt((names[:, None] == self._cited) @ odds[self._citing] / odds.sum()),
            "log times cited": np.log1p(evidence.query.history.frequencies(distinct)[places]),
            "time: opened first": (opened < 0) * 1.0,
            "time: opened after": np.log1p(opened.clip(0) / pace),
            "time: opened before": np.log1p(-opened.clip(max=0) / pace),
            "time: ended after": np.log1p(ended.clip(0) / pace),
            "time: ended before": np.log1p(-ended.clip(max=0) / pace),
        }

    def best(self, k: int, weights: Weights) -> Iterator["_Entry"]:
        """Yield those that cite the issue or a duplicate, and the best k with a few to spare."""
        evidence, links = self.evidence, self._citations({**self._alike, self._number: 1})
        merit, scores = weights.assess(self.features())
        rows = np.argsort(-merit, kind="stable")
        rows = rows[(evidence.cosine("words") + links)[rows] > 0]
        rows = rows[(np.arange(len(rows)) < k + 6) | (links[rows] >= LIKELY)]
        records = evidence.query.history.pulls(evidence.numbers[rows].tolist())
        for row in rows.tolist():
            if not (pull := records.get(int(evidence.numbers[row]))):  # it was removed a moment ago
                continue
            cited = wording.citations(pull, self._repo).issues if links[row] >= _SIMILAR else {}
            relation, claim, why = self._claim(cited)
            is_guess, is_abandoned = relation == "fixes" and not claim, pull.state == "closed"
            place = (
                -claim * (not is_abandoned),
                not (pull.state == "merged" if claim else pull.is_open and not is_guess),
                -merit[row] - _CITING * (links[row] >= LIKELY) - _ABANDONED * is_abandoned,
            )
            score = 1 if claim == 1 else min(max(scores[row], _INHERITED * claim), _SUREST_GUESS)
            yield _Entry(is_guess, place, partial(self.match, row, pull, score, relation, why))

    def _claim(self, cited: Mapping[int, wording.Citation]) -> tuple[Relation, float, str | None]:
        """Return the relation, how surely it closes the issue or a duplicate, and the reason."""
        sign, how = self._prefix or "#", cited.get(self._number)
        if how == "closes":
            return "closes", 1, f"closes {sign}{self._number}"
        relation: Relation = "mentions" if how else "fixes"
        closed = ((same, other) for other, same in self._alike.items() if cited.get(other) == "closes")
        same, other = max(closed, default=(0, 0))
        if same >= LIKELY:
            return relation, same, f"closes {sign}{other}, {'a' if same == 1 else 'likely a'} duplicate"
        if how:
            return relation, 0, f"mentions {sign}{self._number}"
        return relation, 0, f"closes {sign}{other}, a similar issue" if same >= _SIMILAR else None

    def _citations(self, worth: Mapping[int, float]) -> Floats:
        """Return, for each candidate, the greatest worth among the issues that it cites."""
        found = np.zeros(len(self.evidence.numbers))
        for number in sorted(worth, key=worth.__getitem__):
            found[self._citing[self._cited == self._key(number)]] = worth[number]
        return found

    def _key(self, number: int) -> int:
        return term_key(_REFERENCES, f"{self._prefix}{number}")

    def _place(self, query: Query) -> int:
        """Return the number of a pull request from about when the issue was opened."""
        if self._number and not self._prefix and not conventions(query.history.repo).numbers_apart:
            return self._number
        bags, _ = query.history.candidates(query.for_retrieval(), _PULLS // 4, AFTER_ALL)
        return int(bags.numbers[~(bags.times[:, 0] > times_of(query.written)[0])].max(initial=0))


class IssueSearch(Search):
    """These are the issues, open or not, that are like a pull request or that it cites."""

    def __init__(self, issues: History, pull: PullRequest, cited: Collection[int]) -> None:
        query = CrossQuery(issues, pull, issues.counterpart or issues)
        super().__init__(Evidence(query, _ISSUES, AFTER_ALL, cited))

    def features(self) -> Features:
        opened, _ = self._days_after()
        return super().features() | {
            "named": np.isin(self.evidence.numbers, list(self.evidence.wanted)) * 1.0,
            "same author": self.evidence.same_author,
            "time: opened after": np.log1p(opened.clip(0)),
            "time: opened before": np.log1p(-opened.clip(max=0)),
        }


class _Entry(NamedTuple):
    """An entry is a pull request that may be listed. It is described only if it is."""

    is_guess: bool
    place: tuple[float, bool, float]  # sure ones, merged before open; open mentions; and the rest by merit
    describe: Callable[[], Match]


def find_pulls(
    histories: Sequence[History],
    issue: Record,
    alike: Mapping[int, float],
    k: int,
    weights: Weights | None = None,
) -> list[Match]:
    """Return up to k pull requests for an issue of the first history. No guess displaces a citation."""
    searches = (PullSearch(pulls, histories[0], issue, alike, k) for pulls in histories)
    found = [e for s in searches if len(s.evidence.numbers) for e in s.best(k, weights or shipped()["pull"])]
    found.sort(key=lambda entry: (entry.is_guess, entry.place))
    return [entry.describe() for entry in sorted(found[:k], key=lambda entry: entry.place)]


def find_issues(issues: History, pull: PullRequest, k: int, weights: Weights | None = None) -> list[Match]:
    """Return the open issues that it says it closes. If it names none, return one that it likely fixes."""
    cited = wording.citations(pull, issues.repo).issues
    if closed := issues.pulls([number for number, how in cited.items() if how == "closes"]):
        still_open = (issue for _, issue in sorted(closed.items()) if issue.is_open)
        why = ("this one closes it",)
        return [Match(*heading(issues.repo, one), 1.0, None, {}, why, "closes") for one in still_open][:k]
    search = IssueSearch(issues, pull, cited)
    if not len(numbers := search.evidence.numbers):
        return []
    merit, scores = (weights or shipped()["issue"]).assess(search.features())
    row = int(merit.argmax())
    best = issues.pulls([int(numbers[row])]).get(numbers[row]) if scores[row] >= LIKELY else None
    if not (best and best.is_open) or is_umbrella(issues, best):
        return []
    return [search.match(row, best, scores[row], "mentions" if best.number in cited else "fixes", None)]


def is_umbrella(issues: History, issue: PullRequest) -> bool:
    """Say whether its title, or a list of tasks that is no form's, shows that it takes many pull requests."""
    has_tasks = _TASK.search(issue.body or "") and len(_TASK.findall(own_words(issues, issue))) > 1
    return bool(has_tasks or _UMBRELLA_TITLE.search(issue.title))
