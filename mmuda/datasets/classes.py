"""Keep, merge and rename classes by name."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from mmuda.datasets.records import Collection, class_name
from mmuda.errors import UserError, some_of


class ClassMap:
    """The detector's classes, in order, each with the names that it has in label files.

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
        """From the command line's form: `vehicle=car,bus` or `person`."""
        groups = []
        for argument in arguments:
            name, grouped, members = (part.strip() for part in argument.partition("="))
            names = [member.strip() for member in members.split(",")] if grouped else [name]
            if not all([name, *names]):
                raise UserError(f"--classes '{argument}': write NAME, or NAME=OLD1,OLD2.")
            groups.append((name, names))
        return cls(groups)

    def in_order(self, names: Sequence[str]) -> ClassMap:
        """The same groups under a trained detector's class order."""
        if unknown := [name for name in self.names if name not in names]:
            raise UserError(
                f"The detector has no class {some_of(unknown)}: it knows {some_of(names, 30)}. "
                "Map the data's names to those, as in --classes 'KNOWN=NAME1,NAME2'."
            )
        members = dict(self.groups)
        return ClassMap((name, members.get(name, [])) for name in names)

    def apply(self, data: Collection) -> Collection:
        """A copy that has only these classes' boxes, under their new names."""
        new = {member: self.names[label] for member, label in self.labels.items()}
        records = [
            record._replace(
                boxes=tuple(b._replace(name=new[b.name]) for b in record.boxes if b.name in new)
            )
            for record in data.records
        ]
        return replace(data, records=records, classes=list(self.names))

    def check_source(self, source: Collection, *, allow_absent: bool = False) -> None:
        """Every class needs boxes to learn from; with `allow_absent`, at least one does."""
        present = source.classes_with_boxes()
        if not present:
            raise UserError(f"{source.path} has no boxes. The source must be labelled.")
        if allow_absent and not self.labels.keys().isdisjoint(present):
            return
        boxed = set(present)
        for name, members in self.groups:
            if boxed.isdisjoint(members):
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
