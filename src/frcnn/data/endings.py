"""Looking paths up by how they end, since their beginnings differ from computer to computer."""

from collections import defaultdict
from collections.abc import Sequence


class Endings[T]:
    def __init__(self) -> None:
        self._within: defaultdict[tuple[str, ...], dict[T, None]] = defaultdict(dict)
        self._whole: defaultdict[tuple[str, ...], dict[T, None]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._whole)

    def add(self, parts: Sequence[str], item: T) -> None:
        self._whole[tuple(parts)][item] = None
        for start in range(len(parts)):
            self._within[tuple(parts[start:])][item] = None

    def closest(self, parts: Sequence[str]) -> tuple[int, list[T]]:
        """The length of the longest ending that `parts` share with any paths, and their items.

        Paths that consist of that ending come before those that go on differently.
        """
        for start in range(len(parts)):
            ending = tuple(parts[start:])
            if items := self._whole.get(ending) or self._within.get(ending):
                return len(ending), list(items)
        return 0, []
