"""Keep, merge and rename classes by name."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from mmuda.datasets.records import Collection, class_name
from mmuda.errors import UserError, some_of


class ClassMap:
    """The detector's classes in order, each with the names that it has in the label files.

    An entry is a name, `"person"`, or a group, `("vehicle", ["car", "bus"])`.
    """

    def __init__(self, entries: Iterable[str | Sequence[Any]]) -> None:
        groups: list[Any] = [(e, [e]) if isinstance(e, str) else e for e in entries]
        self.groups = [
            (name, list(dict.fromkeys(map(class_name, members)))) for name, members in groups
        ]
        self.names = [name for name, _ in self.groups]
        members = [member for _, group in self.groups for member in group]
        for listed in (self.names, members):
            if repeated := [name for name, count in Counter(listed).items() if count > 1]:
                raise UserError(f"The classes list {some_of(repeated)} twice. Keep one of each.")
        self.labels = {
            member: label for label, (_, group) in enumerate(self.groups) for member in group
        }

    @classmethod
    def parse(cls, arguments: Iterable[str]) -> ClassMap:
        """Parse the values of `--classes`, such as `vehicle=car,bus` or `person`."""
        groups = []
        for argument in arguments:
            name, grouped, members = (part.strip() for part in argument.partition("="))
            names = [member.strip() for member in members.split(",")] if grouped else [name]
            if not all([name, *names]):
                raise UserError(f"--classes '{argument}': write NAME, or NAME=OLD1,OLD2.")
            groups.append((name, names))
        return cls(groups)

    def in_order(self, names: Sequence[str]) -> ClassMap:
        """Reorder the groups to match `names`, the classes of a trained detector."""
        if unknown := [name for name in self.names if name not in names]:
            raise UserError(
                f"The detector has no class {some_of(unknown)}: it knows {some_of(names, 30)}. "
                "Map the data's names to those, as in --classes 'KNOWN=NAME1,NAME2'."
            )
        members = dict(self.groups)
        return ClassMap((name, members.get(name, [])) for name in names)

    def apply(self, data: Collection) -> Collection:
        """Copy `data`, keeping only the boxes of these classes and giving them their new names."""
        new = {member: self.names[label] for member, label in self.labels.items()}
        renamed = data.map_boxes(
            lambda boxes: (box._replace(name=new[box.name]) for box in boxes if box.name in new)
        )
        return replace(renamed, classes=list(self.names))

    def check_source(self, source: Collection, *, allow_absent: bool = False) -> None:
        """Require boxes for every class or, with `allow_absent`, for at least one class."""
        present = source.classes_with_boxes()
        if not present:
            raise UserError(f"{source.path} has no boxes. The source must be labelled.")
        if allow_absent and not self.labels.keys().isdisjoint(present):
            return
        annotated = set(present)
        for name, members in self.groups:
            if annotated.isdisjoint(members):
                raise UserError(
                    f"{source.path} has no box for the class '{name}' ({some_of(members)}). "
                    f"Choose the classes among {some_of(present, 30)}."
                )

    def check_scorable(self, data: Collection) -> None:
        present = data.classes_with_boxes()
        if self.labels.keys().isdisjoint(present):
            raise UserError(
                f"{data.path} has no box named {some_of(self.labels)}, so there is nothing to "
                f"score; its boxes are: {some_of(present, 30) or 'none'}. Give labelled images, "
                "and match their names with --classes 'NAME=OLD1,OLD2'."
            )
