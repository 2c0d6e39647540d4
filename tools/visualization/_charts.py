"""Charts against time: of the memory plan, and of the profile."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from symbind import profiler
from symbind.base.errors import BadType
from symbind.compiler.program import PREPARE
from symbind.runtime.executor import GraphExecutor
from symbind.visualization import _markup as markup
from symbind.visualization._markup import Markup, Picture, counted, element, in_bytes, label
from symbind.visualization._programs import memory_use, planned_program

_WIDTH, _RIGHT, _TOP = 860, 836, 24
_MOST_BARS = 5000
_ROW_HEIGHT = 28


def memory_plan(executor: GraphExecutor, is_train: bool | None = None) -> Picture:
    """Each temporary as a block: its place in the arena, against the kernels that need it."""
    program = planned_program(executor, is_train)
    left, bottom = 56, 340
    across = (_RIGHT - left) / max(len(program.tasks), 1)
    up = (bottom - _TOP) / max(program.arena_bytes, 1)
    size, unit = markup.byte_unit(program.arena_bytes)

    parts = [label(unit, left - 8, _TOP - 12, "end")]
    for tick in _ticks(program.arena_bytes / size):
        y = bottom - tick * size * up
        parts += [_rule(left, y, _RIGHT, y), label(f"{tick:g}", left - 8, y + 4, "end")]
    for tick in _ticks(len(program.tasks) - 1, least_step=1):
        parts.append(label(f"{tick:g}", left + (tick + 0.5) * across, bottom + 16))
    parts.append(label("kernel", (left + _RIGHT) / 2, bottom + 34))

    x = float(left)
    for stage, tasks in program.stages.items():
        if stage != PREPARE:
            width = len(tasks) * across
            parts.append(_rule(x, _TOP - 18, x, bottom, markup.FAINT_INK))
            if width > markup.width_of(f"{stage} "):
                parts.append(label(stage, x + width / 2, _TOP - 8))
            x += width

    placements = program.plan.placements
    sizes = program.plan.sizes
    largest = sorted(placements, key=lambda buffer: -sizes[buffer])[:_MOST_BARS]
    # A result that overwrites its operand starts where that ends, in the middle of their kernel.
    ends = {(offset, last) for offset, first, last in placements.values() if first < last}
    starts = {(offset, first) for offset, first, _ in placements.values()}
    shared = ends & starts
    for buffer in largest:
        offset, first, last = placements[buffer]
        start = first + 0.5 * ((offset, first) in shared)
        stop = last + 1 - 0.5 * ((offset, last) in shared and first < last)
        task = program.tasks[first]
        name = task.layers[-1] if task.layers else ""
        tooltip = (
            f"{task.label}\n{in_bytes(sizes[buffer])} at {offset:,}, kernels {first} to {last}"
        )
        x, y = left + start * across, bottom - (offset + sizes[buffer]) * up
        colour = markup.PALETTE[first % len(markup.PALETTE)]
        parts.append(
            _bar(
                x,
                y,
                (stop - start) * across,
                sizes[buffer] * up,
                colour,
                name,
                tooltip,
            )
        )

    notes = [memory_use(program), *_omitted(len(placements), "largest")]
    title = f"Memory plan of {counted(len(placements), 'buffer')}"
    return markup.picture(title, markup.svg(_WIDTH, bottom + 40, parts), "", notes)


def timeline(run: Callable[[], object] | None = None) -> Picture:
    """What each worker did: during `run()` and the work that it pushes, or else in the profile."""
    if run is not None and not callable(run):
        raise BadType(f"timeline takes a function to run, not {type(run).__name__}")
    spans = profiler.recorded_spans(run)
    if not spans:
        return markup.picture("Timeline", Markup(), "", ["No work has been recorded."])
    origin = min(span.start for span in spans)
    duration = max(max(span.end for span in spans) - origin, 1)
    size, unit = _time_unit(duration)
    workers = sorted({span.worker for span in spans}, key=lambda name: (len(name), name))
    names = [markup.shortened(worker, 30) for worker in workers]
    left = max(map(markup.width_of, names)) + 16
    bottom = 4 + len(workers) * _ROW_HEIGHT
    across = (_RIGHT - left) / duration
    top_of = {worker: 4 + row * _ROW_HEIGHT for row, worker in enumerate(workers)}

    parts = []
    for name, top in zip(names, top_of.values(), strict=True):
        parts.append(label(name, left - 8, top + 16, "end"))
    for tick in _ticks(duration / size):
        x = left + tick * size * across
        parts += [_rule(x, 0, x, bottom), label(f"{tick:g}", x, bottom + 14)]
    parts.append(label(unit, (left + _RIGHT) / 2, bottom + 30))

    totals: Counter[str] = Counter()
    for span in spans:
        totals[span.name] += span.end - span.start
    busiest = totals.most_common(len(markup.PALETTE))
    # By name, so that the same work has the same colours in the next timeline.
    colours = dict(zip(sorted(name for name, _ in busiest), markup.PALETTE, strict=False))
    # The longest come first, so that they do not cover what ran inside them.
    for span in sorted(spans, key=lambda span: span.start - span.end)[:_MOST_BARS]:
        x, length = left + (span.start - origin) * across, span.end - span.start
        colour, tooltip = colours.get(span.name, markup.GREY), f"{span.name}\n{_in_time(length)}"
        parts.append(_bar(x, top_of[span.worker], length * across, 22, colour, span.name, tooltip))

    parts.append(label("Most time", left, bottom + 44, "start", font_weight=700))
    if others := len(totals) - len(busiest):
        busiest.append((f"({others:,} more)", totals.total() - sum(time for _, time in busiest)))
    y = bottom + 52
    for name, total in busiest:
        parts.append(_bar(left, y, 12, 12, colours.get(name, markup.GREY), "", name))
        parts.append(label(_in_time(total), left + 84, y + 10, "end"))
        parts.append(label(markup.shortened(name, 76), left + 96, y + 10, "start"))
        y += 17
    title = f"Timeline of {_in_time(duration)} on {counted(len(workers), 'worker')}"
    text = markup.plain_table(("Time", "Work"), [(_in_time(t), name) for name, t in busiest])
    return markup.picture(
        title, markup.svg(_WIDTH, y, parts), text, _omitted(len(spans), "longest")
    )


def _ticks(most: float, least_step: float = 1e-9) -> Iterator[float]:
    """Round numbers from 0 up to `most`, at most about ten of them."""
    rough = max(most / 10, least_step) if most else 1
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    return itertools.takewhile(lambda tick: tick <= most, (n * step for n in itertools.count()))


def _rule(x1: float, y1: float, x2: float, y2: float, colour: str = markup.RULE) -> Markup:
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour)


def _bar(
    x: float, y: float, width: float, height: float, colour: str, name: str, tooltip: str
) -> Markup:
    """A rectangle that is never too thin to see, with its name if there is room."""
    size = {"x": x, "y": y, "width": max(width, 0.6), "height": max(height, 0.6)}
    outline = {"stroke": markup.FAINT_INK, "stroke_width": 0.5 if min(width, height) > 3 else 0.2}
    parts = [element("title", tooltip), element("rect", **size, fill=colour, **outline)]
    room = int(len(name) * (width - 4) / markup.width_of(name)) if name else 0  # in characters
    if height >= 12 and room >= min(len(name), 8):
        parts.append(label(markup.shortened(name, room), x + width / 2, y + height / 2 + 4))
    return element("g", *parts)


def _omitted(count: int, kept: str) -> Sequence[str]:
    if count <= _MOST_BARS:
        return []
    return [f"Only the {_MOST_BARS:,} {kept} of {count:,} are drawn."]


def _time_unit(nanoseconds: int) -> tuple[int, str]:
    if nanoseconds >= 10**9:
        return 10**9, "s"
    return (10**6, "ms") if nanoseconds >= 10**6 else (10**3, "µs")


def _in_time(nanoseconds: int) -> str:
    size, unit = _time_unit(nanoseconds)
    return f"{nanoseconds / size:.4g} {unit}"
