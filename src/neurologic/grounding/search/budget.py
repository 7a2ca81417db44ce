"""The search's clock. Work is counted, not timed, so that a bounded search is reproducible."""

from dataclasses import dataclass

# What each step costs, in the time that a histogram takes over one value.
_COSTS = {
    "call": 40_000,
    "binned_values": 1,
    "sorted_rows": 8,
    "masked_rows": 2,
    "paired_values": 3,
    "ranked_rows": 6,
    "summed_values": 2,
    "rounded_rows": 10,
    "score_test": 150_000,
    "tested_values": 1 / 2,
    "decided_rows": 1 / 8,
}


@dataclass
class Budget:
    spent: int = 0

    def spend(self, **counts: int) -> None:
        self.spent += sum(int(_COSTS[step] * count) for step, count in counts.items())
