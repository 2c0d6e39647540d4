"""The share of the samples that one worker reads."""

from dataclasses import dataclass

from symbind.base import MXNetError


@dataclass(frozen=True)
class Part:
    """`size` samples from `start`, in `length` places. A place with no sample takes filler.

    Parts differ in size by at most one and agree in length, so workers take equally many steps.
    """

    start: int
    size: int
    length: int

    @classmethod
    def of(cls, count: int, num_parts: int, part_index: int) -> "Part":
        if not 0 <= part_index < num_parts:
            raise MXNetError(f"There is no part_index={part_index} among num_parts={num_parts}")
        if count < num_parts > 1:
            raise MXNetError(f"There are {count} samples, too few for num_parts={num_parts}")
        least, extra = divmod(count, num_parts)
        start = part_index * least + min(part_index, extra)
        return cls(start, least + (part_index < extra), least + (extra > 0))

    @property
    def stop(self) -> int:
        return self.start + self.size
