"""sclite's alignment of a hypothesis with its reference."""

import string
from collections.abc import Sequence
from typing import NamedTuple

SUBSTITUTION_COST = 4
GAP_COST = 3
_ASCII_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)


class Edit(NamedTuple):
    kind: str  # correct, sub, del or ins
    reference: str  # empty for an insertion
    hypothesis: str  # empty for a deletion


def cheapest_edits(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Edit]:
    """As in sclite, case is ignored for ASCII letters alone."""
    truth = [word.translate(_ASCII_UPPER) for word in reference]
    guess = [word.translate(_ASCII_UPPER) for word in hypothesis]
    cost = _costs(truth, guess)
    edits = []
    i = len(truth)
    j = len(guess)
    # The order of these tests is how sclite breaks ties, and it changes the counts.
    while i or j:
        if i and j and cost[i][j] == cost[i - 1][j - 1] + _pairing_cost(truth[i - 1], guess[j - 1]):
            i -= 1
            j -= 1
            edits.append(Edit("correct" if truth[i] == guess[j] else "sub", reference[i], hypothesis[j]))
        elif j and cost[i][j] == cost[i][j - 1] + GAP_COST:
            j -= 1
            edits.append(Edit("ins", "", hypothesis[j]))
        else:
            i -= 1
            edits.append(Edit("del", reference[i], ""))
    return edits[::-1]


def _pairing_cost(word: str, other: str) -> int:
    return 0 if word == other else SUBSTITUTION_COST


def _costs(truth: Sequence[str], guess: Sequence[str]) -> list[list[int]]:
    """At [i][j], the least cost of turning the first i words of `truth` into the first j of `guess`."""
    cost = [[GAP_COST * j for j in range(len(guess) + 1)]]
    for word in truth:
        above = cost[-1]
        row = [above[0] + GAP_COST]
        for j, other in enumerate(guess):
            row.append(min(above[j] + _pairing_cost(word, other), row[j] + GAP_COST, above[j + 1] + GAP_COST))
        cost.append(row)
    return cost
