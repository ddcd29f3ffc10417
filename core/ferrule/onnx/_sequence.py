"""The value of an ONNX sequence."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ferrule._core import Array

_FANOUT = 32


class _Tree(NamedTuple):
    """A node of a B-tree. Erasing merges no nodes, and only removes those that it empties."""

    size: int
    height: int  # At 0 the children are arrays, and above that they are trees.
    children: tuple[Any, ...]

    def locate(self, position: int) -> tuple[int, int]:
        """Return which subtree holds a position, or the end, and the position within it."""
        for index, child in enumerate(self.children[:-1]):
            if position < child.size:
                return index, position
            position -= child.size
        return len(self.children) - 1, position


class TensorSequence:
    """An immutable list of arrays, in which each operation takes logarithmic time.

    An edited sequence shares most of its tree with the original, so a Loop that edits one in each
    iteration is not quadratic. Positions are not checked, and cannot be negative.
    """

    def __init__(self, root: _Tree) -> None:
        self._root = root

    @classmethod
    def of(cls, items: Iterable[Array]) -> "TensorSequence":
        return cls(_root_of(_trees(0, tuple(items))))

    def __len__(self) -> int:
        return self._root.size

    def __repr__(self) -> str:
        return f"a sequence of {len(self)}"

    def __iter__(self) -> Iterator[Array]:
        return _leaves(self._root)

    def __getitem__(self, position: int) -> Array:
        tree = self._root
        while tree.height:
            index, position = tree.locate(position)
            tree = tree.children[index]
        item: Array = tree.children[position]
        return item

    def inserted(self, position: int, item: Array) -> "TensorSequence":
        return TensorSequence(_root_of(_spliced(self._root, position, 0, (item,))))

    def erased(self, position: int) -> "TensorSequence":
        return TensorSequence(_root_of(_spliced(self._root, position, 1, ())))


def _spliced(tree: _Tree, position: int, removed: int, added: tuple[Array, ...]) -> list[_Tree]:
    """The trees that replace this one: none if it is left empty, and two if it overflows."""
    children = tree.children
    if not tree.height:
        return _trees(0, (*children[:position], *added, *children[position + removed :]))
    index, position = tree.locate(position)
    replacements = _spliced(children[index], position, removed, added)
    return _trees(tree.height, (*children[:index], *replacements, *children[index + 1 :]))


def _trees(height: int, children: tuple[Any, ...]) -> list[_Tree]:
    """Share the children evenly among as few nodes as can hold them."""
    total = len(children)
    count = -(-total // _FANOUT)
    groups = [children[n * total // count : (n + 1) * total // count] for n in range(count)]
    return [
        _Tree(sum([child.size for child in group]) if height else len(group), height, group)
        for group in groups
    ]


def _root_of(trees: Sequence[_Tree]) -> _Tree:
    while len(trees) > 1:
        trees = _trees(trees[0].height + 1, tuple(trees))
    return trees[0] if trees else _Tree(0, 0, ())


def _leaves(tree: _Tree) -> Iterator[Array]:
    if not tree.height:
        yield from tree.children
        return
    for child in tree.children:
        yield from _leaves(child)
