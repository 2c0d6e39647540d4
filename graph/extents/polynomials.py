"""Polynomials with integer coefficients, over numbered atoms."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]  # atoms, the highest number first
# Monomials with their coefficients, none of which is zero. The highest comes first.
Polynomial: TypeAlias = tuple[tuple[Monomial, int], ...]


def collected(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    """The sum of some terms."""
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    kept = (term for term in totals.items() if term[1])
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]), reverse=True))


def product(a: Polynomial, b: Polynomial) -> Polynomial:
    return collected((tuple(sorted(m + n, reverse=True)), c * d) for m, c in a for n, d in b)


def exact_quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """By long division; None if that leaves a remainder."""
    (leading, factor), quotient = divisor[0], []
    while dividend:
        monomial, coefficient = dividend[0]
        rest = tuple((Counter(monomial) - Counter(leading)).elements())
        if coefficient % factor or len(rest) + len(leading) != len(monomial):
            return None
        quotient.append((rest, coefficient // factor))
        dividend = collected(dividend + product(divisor, ((rest, -coefficient // factor),)))
    return tuple(quotient)


def solved(zero: Polynomial) -> tuple[int, Polynomial] | None:
    """An atom and what it equals, given that `zero` is 0. A sum is preferred to a difference."""
    uses = Counter(atom for monomial, _ in zero for atom in monomial)
    solutions = [
        (monomial[0], collected((m, -sign * c) for m, c in zero if m != monomial))
        for monomial, sign in zero
        if len(monomial) == 1 and abs(sign) == 1 and uses[monomial[0]] == 1
    ]
    return min(solutions, key=lambda found: any(c < 0 for m, c in found[1] if m), default=None)
