"""`Extent`, an integer that follows from the sizes of inputs, and the `Family` that it lives in."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np

from symbind.base import MXNetError
from symbind.graph.extents import polynomials
from symbind.graph.extents.polynomials import Polynomial

# What choices that only affect speed take every symbol to be. It is not the size at hand, so that
# a family gets the same program whichever of its shapes comes first.
_TYPICAL = 4096

if TYPE_CHECKING:
    _Integer = int  # Annotations call an extent an `int`, as it stands wherever one does.
else:
    _Integer = object


class Undecided(MXNetError):
    """Code asked for the value of an extent that is not known yet."""


class Atom(NamedTuple):
    """`function(*arguments)`, or entry `part` of that. A symbol's argument is its name."""

    function: Callable[..., Any] | None
    arguments: tuple[Any, ...]
    part: int | None = None


class Guard(NamedTuple):
    """`extent` compares so with 0 at every shape of the family. `origin` says who asked."""

    extent: Extent
    relation: str
    origin: str

    def __str__(self) -> str:
        family, terms = self.extent.family, self.extent.terms
        left = family.spelt(tuple(term for term in terms if term[1] > 0))
        right = family.spelt(tuple((monomial, -c) for monomial, c in terms if c < 0))
        return f"{left} {self.relation} {right}"


class _Facts(NamedTuple):
    value: int
    least: int | None
    is_open: bool


class Family:
    """The shapes that one plan serves: all those at which the planner would do as it did.

    The planner runs on one example, with symbols for the sizes of inputs. Each question about an
    extent is answered for the example, and becomes a guard unless algebra settles it.
    """

    def __init__(self, blame: Callable[[], str] = str) -> None:
        self.atoms: list[Atom] = []
        self.guards: dict[tuple[Polynomial, str], Guard] = {}
        self.is_sealed = False
        self._blame = blame
        self._facts: list[_Facts] = []
        self._numbers: dict[Atom, int] = {}
        self._extents: dict[Polynomial, Extent] = {}
        self._rules: dict[int, Polynomial] = {}  # what stands in place of an atom
        self._zeros: list[Polynomial] = []  # equalities that are not rules yet
        self._typical: dict[int, int] = {}

    def symbol(self, name: Hashable, value: int, is_open: bool = False) -> int:
        """A size of 1 or more, which is `value` in the example, or is open: not known yet."""
        return self._atom(Atom(None, (name,)), lambda: _Facts(value, 1, is_open))

    def setting(self, name: Hashable) -> int:
        """A symbol that no shape gives. It is 1, unless an evaluator is told otherwise."""
        symbol = self.symbol(name, 1)
        self._typical[self._numbers[Atom(None, (name,))]] = 1
        return symbol

    def applied(self, atom: Atom, least: int | None) -> int:
        """A result that algebra cannot see into. It is `least` or more, if that is given."""

        def facts() -> _Facts:
            is_open = any(extent.is_open for extent in extents_in(atom.arguments))
            return _Facts(_called(atom, operator.attrgetter("value")), least, is_open)

        return self._atom(atom, facts)

    def refine(self) -> bool:
        """Use the equalities that were met to do with fewer atoms. Say whether any has gone.

        From now on, extents that the guards hold equal are mostly the very same.
        """
        before = len(self._rules)
        for zero in self._zeros:
            if solution := polynomials.solved(self._resolved(zero)):
                self._rules[solution[0]] = solution[1]
                self._rules = {atom: self._resolved(rule) for atom, rule in self._rules.items()}
        self._zeros.clear()
        return len(self._rules) > before

    def extent(self, terms: Polynomial) -> int:
        """A plain integer, if the polynomial is constant."""
        if not terms or not terms[0][0]:
            return terms[0][1] if terms else 0
        if (found := self._extents.get(terms)) is None:
            facts = {atom: self._facts[atom] for monomial, _ in terms for atom in monomial}
            leasts = {atom: fact.least for atom, fact in facts.items()}
            grows = all(c > 0 for m, c in terms if m) and all(
                n is not None for n in leasts.values()
            )
            found = self._extents[terms] = Extent(
                self,
                terms,
                _evaluated(terms, lambda atom: facts[atom].value),
                _evaluated(terms, lambda atom: leasts[atom] or 0) if grows else None,
                any(fact.is_open for fact in facts.values()),
            )
        return found

    def assume(self, extent: Extent, relation: str) -> None:
        """Narrow the family to the shapes at which `extent` compares so with 0."""
        if (extent.terms, relation) in self.guards:
            return
        if self.is_sealed:
            raise MXNetError(f"the extent {extent} was used after planning had ended")
        if extent.is_open:
            if relation == "==":
                raise Undecided(f"the extent {extent} is not known")
            return
        self.guards[extent.terms, relation] = Guard(extent, relation, self._blame())
        if relation == "==":
            self._zeros.append(extent.terms)
        elif relation == ">=":
            extent.least = 0
        elif extent.least == 0:
            extent.least = 1

    def pin_symbols_of(self, extent: Extent) -> None:
        """For a product that must equal a number: the few shapes left are best planned exactly."""
        for number in dict.fromkeys(atom for monomial, _ in extent.terms for atom in monomial):
            if (atom := self.atoms[number]).function is None:
                int(self.extent((((number,), 1),)))
            for argument in extents_in(atom.arguments):
                self.pin_symbols_of(argument)

    def typical(self, terms: Polynomial) -> int:
        def of_atom(number: int) -> int:
            if number not in self._typical:
                atom, found = self.atoms[number], _TYPICAL
                if atom.function:
                    with suppress(ZeroDivisionError):  # Typical sizes need not pass the guards.
                        found = _called(atom, lambda x: self.typical(x.terms))
                self._typical[number] = found
            return self._typical[number]

        return _evaluated(terms, of_atom)

    def spelt(self, terms: Polynomial) -> str:
        words = []
        for monomial, coefficient in terms:
            factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
            factors += (self._spelt_atom(self.atoms[atom]) for atom in reversed(monomial))
            words += ["-" if coefficient < 0 else "+", "*".join(factors)]
        return " ".join(words).removeprefix("+ ") or "0"

    def _spelt_atom(self, atom: Atom) -> str:
        if atom.function is None:
            return str(atom.arguments[0])
        if atom.function is operator.floordiv:
            a, b = (f"({x})" if " " in str(x) else str(x) for x in atom.arguments)
            return f"({a} // {b})"
        call = f"{atom.function.__name__.lstrip('_')}({', '.join(map(str, atom.arguments))})"
        return call if atom.part is None else f"{call}[{atom.part}]"

    def _atom(self, atom: Atom, facts: Callable[[], _Facts]) -> int:
        if (number := self._numbers.get(atom)) is None:
            self._facts.append(facts())
            number = self._numbers[atom] = len(self.atoms)
            self.atoms.append(atom)
        return self.extent(self._rules.get(number, (((number,), 1),)))

    def _resolved(self, terms: Polynomial) -> Polynomial:
        total: Polynomial = ()
        for monomial, coefficient in terms:
            term: Polynomial = (((), coefficient),)
            for atom in monomial:
                term = polynomials.product(term, self._rules.get(atom, (((atom,), 1),)))
            total += term
        return polynomials.collected(total)


def _evaluated(terms: Polynomial, value_of: Callable[[int], int]) -> int:
    return sum(c * math.prod(map(value_of, monomial)) for monomial, c in terms)


def _called(atom: Atom, value_of: Callable[[Extent], int]) -> int:
    assert atom.function is not None
    result = atom.function(*substituted(atom.arguments, value_of))
    return int(result if atom.part is None else result[atom.part])


def extents_in(value: object) -> Iterable[Extent]:
    """Those of a number, or of nested tuples."""
    if type(value) is Extent:
        return (value,)
    return [x for item in value for x in extents_in(item)] if isinstance(value, tuple) else ()


def substituted(value: Any, value_of: Callable[[Extent], Any]) -> Any:
    """A number, or nested tuples, with `value_of(extent)` in place of each extent."""
    if type(value) is Extent:
        return value_of(value)
    if not isinstance(value, tuple):
        return value
    return tuple.__new__(type(value), [substituted(item, value_of) for item in value])


def terms_of(number: int) -> Polynomial:
    if type(number) is Extent:
        return number.terms
    return (((), operator.index(number)),) if number else ()


def _is_whole(number: object) -> TypeGuard[int]:
    return type(number) is int or type(number) is Extent or isinstance(number, Integral)


def _pinning(operation: Callable[[Any, Any], Any]) -> Callable[[Extent, Any], Any]:
    """For arithmetic that leaves the integers. Tensors take an extent as it is."""

    def method(self: Extent, other: Any) -> Any:
        if _is_whole(other) or isinstance(other, float | np.generic | np.ndarray):
            return operation(int(self), int(other) if type(other) is Extent else other)
        return NotImplemented

    return method


class Extent(_Integer):
    """A polynomial of a family's atoms, which stands wherever an `int` does.

    Integer arithmetic gives extents, or plain integers where the symbols cancel. A comparison
    gives a `bool`, and may add a guard. Whatever needs the number itself, such as `range`, NumPy or
    a float, pins it: the family then holds only that value. So code that knows nothing of extents
    is still right. The exception is a set or a dict, where an extent finds only itself.

    It is no subclass of `int`, or C code would read the example's value without a guard.
    """

    __slots__ = ("_products", "_sums", "_text", "family", "is_open", "least", "terms", "value")

    def __init__(
        self, family: Family, terms: Polynomial, value: int, least: int | None, is_open: bool
    ) -> None:
        self.family, self.terms, self.is_open = family, terms, is_open
        self.value = value  # in the example
        self.least = least  # if it is known never to be negative
        self._text = ""
        self._sums: dict[Any, int] = {}
        self._products: dict[Any, int] = {}

    __hash__ = object.__hash__  # A family has one object for each polynomial.

    def __repr__(self) -> str:
        self._text = self._text or self.family.spelt(self.terms)
        return self._text

    def __add__(self, other: Any) -> Any:
        if not _is_whole(other):
            return _pinning(operator.add)(self, other)
        if (total := self._sums.get(other)) is None:
            terms = polynomials.collected(self.terms + self._terms_of(other))
            total = self._sums[other] = self.family.extent(terms)
        return total

    def __mul__(self, other: Any) -> Any:
        if not _is_whole(other):
            return _pinning(operator.mul)(self, other)
        if (result := self._products.get(other)) is None:
            terms = polynomials.product(self.terms, self._terms_of(other))
            result = self._products[other] = self.family.extent(terms)
            if type(result) is Extent and min(at_least(self), at_least(other)) >= 0:
                result.least = max(result.least or 0, int(at_least(self) * at_least(other)))
        return result

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __sub__(self, other: Any) -> Any:
        return self + -other if _is_whole(other) else _pinning(operator.sub)(self, other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        if not _is_whole(other):
            return _pinning(operator.floordiv)(self, other)
        return self._quotient(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._quotient(other, self) if _is_whole(other) else other // int(self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __truediv__ = _pinning(operator.truediv)
    __rtruediv__ = _pinning(lambda a, b: b / a)
    __pow__: Any = _pinning(operator.pow)
    __rpow__: Any = _pinning(lambda a, b: b**a)

    def __eq__(self, other: object) -> bool:
        if not _is_whole(other):
            return isinstance(other, float) and other.is_integer() and self == int(other)
        if type(other) is Extent and other.family is not self.family:
            return False
        is_equal = at_least(self) <= at_most(other) and not self - other
        if is_equal and type(other) is int and other and len(self.terms[0][0]) > 1:
            self.family.pin_symbols_of(self)
        return is_equal

    def __bool__(self) -> bool:
        if at_least(self) > 0 or at_least(-self) > 0:
            return True
        self.family.assume(self, "!=" if self.value else "==")
        return self.value != 0

    def __ge__(self, other: Any) -> Any:
        if isinstance(other, float):
            return self >= math.ceil(other) if math.isfinite(other) else other < 0
        if not _is_whole(other):
            return NotImplemented
        return at_least(self) >= at_most(other) or _is_natural(self - other)

    def __gt__(self, other: Any) -> Any:
        if isinstance(other, float):
            return self > math.floor(other) if math.isfinite(other) else other < 0
        return self >= other + 1 if _is_whole(other) else NotImplemented

    def __lt__(self, other: Any) -> Any:
        return NotImplemented if (answer := self.__ge__(other)) is NotImplemented else not answer

    def __le__(self, other: Any) -> Any:
        return NotImplemented if (answer := self.__gt__(other)) is NotImplemented else not answer

    def __index__(self) -> int:
        self.family.assume(self - self.value, "==")
        return self.value

    __int__ = __index__

    def __float__(self) -> float:
        return float(int(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def _terms_of(self, other: int) -> Polynomial:
        assert type(other) is not Extent or other.family is self.family
        return terms_of(other)

    def _quotient(self, dividend: Any, divisor: Any) -> int:
        family = self.family
        if not divisor:
            raise ZeroDivisionError("integer division by zero")
        if divisor < 0:
            dividend, divisor = -dividend, -divisor
        terms = self._terms_of(dividend)
        if (exact := polynomials.exact_quotient(terms, self._terms_of(divisor))) is not None:
            return family.extent(exact)
        if type(divisor) is Extent:
            least = 0 if at_least(dividend) >= 0 else None
            return family.applied(Atom(operator.floordiv, (dividend, divisor)), least)

        # One form for equal quotients: whole parts stand outside, and nested ones are merged.
        divisor = int(divisor)
        whole = family.extent(polynomials.collected((m, c // divisor) for m, c in terms))
        rest = polynomials.collected((m, c % divisor) for m, c in terms)
        if not rest[0][0]:
            return whole
        common = math.gcd(divisor, *(c for monomial, c in rest if monomial))
        rest = polynomials.collected((m, c // common) for m, c in rest)
        dividend, divisor = family.extent(rest), divisor // common
        (monomial, coefficient), *others = rest
        inner = family.atoms[monomial[0]]
        is_alone = len(monomial) == coefficient == 1 and not any(m for m, _ in others)
        if is_alone and inner.function is operator.floordiv and type(inner.arguments[1]) is int:
            numerator, denominator = inner.arguments
            dividend = numerator + denominator * sum(c for _, c in others)
            divisor *= denominator
        least = None if dividend.least is None else dividend.least // divisor
        return whole + family.applied(Atom(operator.floordiv, (dividend, divisor)), least)


def at_least(number: int) -> float:
    """What `number` is sure to reach, at every shape."""
    if type(number) is not Extent:
        return number
    return -math.inf if number.least is None else number.least


def at_most(number: int) -> float:
    return math.inf if type(number) is Extent else number


def _is_natural(number: Any) -> bool:
    if type(number) is not Extent or at_least(number) >= 0:
        return at_least(number) >= 0
    if at_least(opposite := -1 - number) >= 0:
        return False
    number.family.assume(number if number.value >= 0 else opposite, ">=")
    return number.value >= 0
