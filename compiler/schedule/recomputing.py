"""Computes cheap values again in a later stage, in place of keeping them until then.

The gradient of a convolution needs its input, and that of the normalisation before it needs its
own. The first follows from the second in one light pass, so only the second has to be kept.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.formulas import Apply
from symbind.compiler.schedule.steps import Loop, Repeat, Step, Store, on_buffers
from symbind.graph.extents import typical

_LEAST_BYTES = 2**18  # A smaller value is not worth another task.
_MOST_NEWLY_KEPT = 1 / 8  # of the bytes that are saved
# A pass with so few of these takes no longer than its loads and stores.
_MOST_OPERATIONS = 8
_LIGHT = frozenset(
    {"add", "subtract", "multiply", "negative", "relu", "maximum", "minimum"}
    | {"less", "less_equal", "where", "to_float32", "to_float16"}
)


def recompute(stages: dict[str, list[Step]], first: str, later: Sequence[str]) -> None:
    """Have the `later` stages make for themselves what they can cheaply, of all that `first` left.

    The steps must not be fused yet. Only operands of products and calls are made again, since one
    more pass over them is little beside that work.
    """
    readers: dict[Buffer, list[Step]] = defaultdict(list)  # in the order of first need
    for step in (step for stage in later for step in stages[stage]):
        for buffer in step.reads:
            readers[buffer].append(step)
    writers: dict[Buffer, list[Step]] = defaultdict(list)
    for step in (step for steps in stages.values() for step in steps):
        for buffer in step.writes:
            writers[buffer].append(step)
    places = {id(step): place for place, step in enumerate(stages[first])}

    def is_settled(operand: Buffer, by: Loop) -> bool:
        return all(places.get(id(w), len(places)) < places[id(by)] for w in writers[operand])

    recipes: dict[Buffer, list[Loop]] = {}
    pinned: set[Buffer] = set()
    for buffer, steps in readers.items():
        if not buffer.is_temporary or buffer in pinned or not _repays(buffer, steps):
            continue
        loops = [s for s in writers[buffer] if isinstance(s, Loop) and id(s) in places]
        if not loops or len(loops) < len(writers[buffer]) or not all(map(_is_light, loops)):
            continue
        operands = {x for loop in loops for x in loop.reads if x.value is None}
        newly_kept = sum(typical(x.nbytes) for x in operands if x not in readers)
        if (
            newly_kept <= _MOST_NEWLY_KEPT * typical(buffer.nbytes)
            and operands.isdisjoint(recipes)
            and all(is_settled(x, loop) for loop in loops for x in loop.reads)
        ):
            recipes[buffer] = loops
            pinned |= operands
    if len(recipes) > 1:  # One of them is alive at any rate, so one alone saves nothing.
        _apply(recipes, stages, first, later, readers)


def _repays(buffer: Buffer, readers: Sequence[Step]) -> bool:
    if typical(buffer.nbytes) < _LEAST_BYTES or any(isinstance(s, Repeat) for s in readers):
        return False
    return any(not isinstance(step, Loop) or step.contraction for step in readers)


def _is_light(loop: Loop) -> bool:
    names = [term.name for term in loop.formula if isinstance(term, Apply)]
    is_plain = not (loop.contraction or loop.stores[0].combine)
    return is_plain and len(names) <= _MOST_OPERATIONS and _LIGHT.issuperset(names)


def _apply(
    recipes: Mapping[Buffer, Sequence[Loop]],
    stages: dict[str, list[Step]],
    first: str,
    later: Sequence[str],
    read_later: Collection[Buffer],
) -> None:
    # The caller may write to a bound array between the stages, unless they have always read it.
    operands = dict.fromkeys(x for loops in recipes.values() for loop in loops for x in loop.reads)
    copied = [x for x in operands if x.name and x not in read_later]
    twins = {x: Buffer(x.size, x.dtype) for x in (*recipes, *copied)}
    for array in copied:
        source, twin = (View.dense(x, (x.size,)) for x in (array, twins[array]))
        stages[first].append(Loop((source,), (Store(twin, 0),), ()))

    pending = dict(recipes)
    for stage in later:
        steps: list[Step] = []
        for step in stages[stage]:
            needed = [loop for buffer in step.reads for loop in pending.pop(buffer, ())]
            steps += (on_buffers(each, twins) for each in (*needed, step))
        stages[stage] = steps
