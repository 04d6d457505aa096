"""Tell classes from wrapper folders and from the parts of a split, by the shape of the tree alone."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from tpuready.train.images.messages import some


@dataclass
class Tree:
    """A folder that holds images: how many lie in it and below it, and its subfolders that hold some."""

    own: int = 0
    total: int = 0
    subfolders: dict[str, "Tree"] = field(default_factory=dict)

    @classmethod
    def of(cls, images: Iterable[str]) -> "Tree":
        """Build the tree from POSIX paths relative to its top."""
        top = cls()
        for path, count in Counter(name.rpartition("/")[0] for name in images).items():
            folder = top
            folder.total += count
            for name in filter(None, path.split("/")):
                folder = folder.subfolders.setdefault(name, cls())
                folder.total += count
            folder.own = count
        return top

    def only_sorts(self) -> bool:
        """Tell whether the images are in subfolders, but for strays: at most half as many as a subfolder holds."""
        return bool(self.subfolders) and 2 * self.own * len(self.subfolders) <= self.total - self.own

    def levels(self) -> dict[str, "Tree"]:
        """Return this folder and each one that it only wraps, outermost first, by the prefix of their files."""
        prefix, folder = "", self
        levels = {prefix: folder}
        while len(folder.subfolders) == 1 and folder.only_sorts():
            ((name, folder),) = folder.subfolders.items()
            if folder.only_sorts():
                prefix += name + "/"
                levels[prefix] = folder
            else:
                break
        return levels

    def class_names(self) -> set[str]:
        """Return the classes that this folder would have if it were a data set by itself, in lower case."""
        *_, inner = self.levels().values()
        is_data_set = inner.only_sorts() and len(inner.subfolders) > 1
        return {name.casefold() for name in inner.subfolders} if is_data_set else set()


def why_not_classes(tree: Tree) -> str | None:
    """Say why the subfolders of a tree seem to be data sets, such as the parts of a split, and not classes."""
    data_sets = {name: classes for name, folder in tree.subfolders.items() if (classes := folder.class_names())}
    beside = {name.casefold() for name in tree.subfolders}
    for name, classes in sorted(data_sets.items()):
        if len(repeated := classes & beside) > max(1, len(classes) / 2):
            return f"{name} has subfolders named like the folders beside it ({some(sorted(repeated))})"

    holders = Counter(name for classes in data_sets.values() for name in classes)
    shared = {name for name, count in holders.items() if count > 1}
    if any(len(classes & shared) > len(classes) / 2 for classes in data_sets.values()):
        parts = sorted(name for name, classes in data_sets.items() if classes & shared)
        reason = f"{some(parts)} have the same subfolders, as the parts of a split do"
    elif len(data_sets) == 1:
        parts = list(data_sets)
        reason = f"only {parts[0]} is sorted into subfolders, as a training set is beside unlabelled images"
    else:
        return None
    # Among many plain folders, a few that have subfolders are classes like the rest.
    is_half_of_folders = 2 * len(parts) >= len(tree.subfolders)
    has_most_images = 2 * sum(tree.subfolders[name].total for name in parts) > tree.total
    return reason if is_half_of_folders or has_most_images else None
