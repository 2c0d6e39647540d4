"""Times symbind and its peers on the same models, each in a process of its own, in turns."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks import machine
from benchmarks.contenders import Contender, workers_for
from benchmarks.heat import Standard, run_heat
from benchmarks.tables import ABSENT, Table, verdict


@dataclass(frozen=True)
class Race:
    """`factories` names, for each package, the function that makes runners of `problem(row)`."""

    titles: Mapping[str, str]
    factories: Mapping[str, str]
    problem: Callable[[str], object]
    standard: Callable[[Any], Standard]  # for a problem
    least_mean: float
    least_row: float

    def run(self, contenders: Sequence[Contender], rounds: int) -> bool:
        """Print the table. True if all ran, and symbind was right and met its targets."""
        peak = machine.fma_peak()
        print(f"{machine.description()}; FMA peak {peak / 1e9:.0f} GFLOP/s; rounds: {rounds}.")
        headings = ["Model", *(each.title for each in contenders), "Speed-up", "Of peak"]
        table = Table(headings, [*self.titles.values(), "Geometric mean"])
        ours, ratios, is_complete = contenders[0], [], True
        with workers_for(contenders) as workers:
            for row, title in self.titles.items():
                problem = self.problem(row)
                standard = self.standard(problem)
                outcome = run_heat(row, problem, workers, self.factories, standard, rounds)
                is_complete &= not outcome.has_failed
                if outcome.speedup is not None:
                    ratios.append(outcome.speedup)
                share = ABSENT
                if seconds := outcome.seconds.get(ours):
                    share = f"{workers[ours].call('symbolic.flops') / seconds / peak:.0%}"
                table.row(title, *outcome.cells(contenders), share)
        if not ratios:
            return is_complete
        mean = statistics.geometric_mean(ratios)
        table.row("Geometric mean", *[""] * len(contenders), f"{mean:.2f}x", "")
        print("\nSpeed-up is the fastest peer's time over symbind's.")
        target = f"a mean of {self.least_mean}x, and no row under {self.least_row}x"
        is_fast = mean >= self.least_mean and min(ratios) >= self.least_row
        return verdict(target, is_complete and is_fast)
