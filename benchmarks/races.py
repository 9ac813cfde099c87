"""A race is one input, run by several contenders in turn. The first contender is the one that ratios are taken to."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import report
from benchmarks.digests import Digest
from benchmarks.measure import NoResult, Run


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[Path], Run]
    """Given an empty folder to work in."""
    digest: Callable[[Path], Digest] | None = None
    """Of what the run left. None if the output cannot be compared."""
    is_peer: bool = False


@dataclass(frozen=True)
class Race:
    title: str
    contenders: list[Contender]
    expected: Callable[[], Digest] | None = None
    """Without it, outputs are compared with the first."""


@dataclass
class Result:
    contender: Contender
    runs: list[Run] = field(default_factory=list)
    digest: Digest | None = None
    problem: str | None = None
    verdict: str = "not compared"

    @property
    def is_wrong(self) -> bool:
        """A peer that gives up is a result. Anything else that fails spoils the benchmark."""
        return self.verdict == "DIFFERS" or (self.problem is not None and not self.contender.is_peer)


class Referee:
    def __init__(self, work: Path, repeats: int, peer_repeats: int) -> None:
        self._work, self._repeats, self._peer_repeats = work, repeats, peer_repeats
        self._known: dict[tuple[str, str], Result] = {}  # so that suites share the runs that they have in common

    def hold(self, race: Race) -> list[Result]:
        results = [self._known.setdefault((race.title, c.name), Result(c)) for c in race.contenders]
        for turn in range(max(self._repeats, self._peer_repeats)):
            for result in results:
                wanted = self._peer_repeats if result.contender.is_peer else self._repeats
                if len(result.runs) == turn < wanted and not result.problem:
                    self._run(race, result)
        self._compare(race, [result for result in results if result.digest])
        return results

    def _run(self, race: Race, result: Result) -> None:
        contender = result.contender
        with TemporaryDirectory(dir=self._work) as folder:
            try:
                result.runs.append(contender.run(Path(folder)))
            except NoResult as error:
                result.problem = str(error).partition("\n")[0]
                print(f"{race.title}, {contender.name}: {error}", file=sys.stderr)
                return
            print(f"{race.title}, {contender.name}: {report.one_run(result.runs[-1])}", file=sys.stderr)
            if contender.digest and not result.digest:
                result.digest = contender.digest(Path(folder))

    @staticmethod
    def _compare(race: Race, results: list[Result]) -> None:
        if not results:
            return
        expected = race.expected() if race.expected else results[0].digest._replace(out_of_order=0)
        for result in results:
            if result.digest != expected:
                result.verdict = "DIFFERS"
                print(f"{race.title}, {result.contender.name}: {result.digest}, not {expected}", file=sys.stderr)
            elif race.expected or result is not results[0]:
                result.verdict = "agrees"
            else:
                result.verdict = f"{expected.lines:,} lines"
