"""The search's budget. Work is counted, not timed, so that a bounded search is reproducible."""

from dataclasses import dataclass

# What each step costs, in about nanoseconds.
_COSTS = {
    "call": 15_000,
    "binned_values": 0.5,
    "cut_rows": 5,
    "masked_rows": 0.4,
    "paired_values": 3,
    "ranked_rows": 15,
    "summed_values": 1,
    "score_test": 300_000,
    "tested_values": 0.4,
    "decided_rows": 1,
}


@dataclass
class Budget:
    spent: float = 0

    def spend(self, **counts: int) -> None:
        for step, count in counts.items():
            self.spent += _COSTS[step] * count
