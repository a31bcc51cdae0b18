"""Give a stage the data that its `domains` name: the run's own, and translated copies."""

from typing import Any

from mmuda.engine.auxiliary import Stage, order_images
from mmuda.engine.config_io import plain
from mmuda.engine.run_data import leaves, pooled
from mmuda.engine.translating import copies_file
from mmuda.errors import UserError, some_of

_LOADERS = dict(source="train_dataloader", target="target_dataloader")


def mix_domains(stage: Stage, translators: dict[str, Stage], classes: list[str]) -> None:
    """The domain `target` is read without labels. All others need them, and those beside `source`
    become the stage's `other_dataloaders`."""
    own, others = {side: plain(stage[key]) for side, key in _LOADERS.items()}, {}
    for domain, names in stage["domains"].items():
        if names is None:
            continue
        role = "target" if domain == "target" else "source"
        copies = [f"{name}.{side}" for name in translators for side in {"source", role}]
        if not names or isinstance(names, str) or set(names) - {role, *copies}:
            raise UserError(
                f"stages.{stage['stage']}.domains.{domain} is {names!r}. Give a list from "
                f"{some_of([role, *sorted(copies)], 20)}."
            )
        parts = [plain(own[role]["dataset"]) for _ in names]
        for name, part in zip(names, parts, strict=True):
            if name != role:
                maker, side = name.split(".")
                order_images(translators[maker], side, stage)
                file = str(copies_file(translators[maker]["work_dir"], side))
                _read_copies(part, file, classes if role == "source" else [])
        loader = dict(own[role], dataset=pooled(parts))
        if domain in _LOADERS:
            stage[_LOADERS[domain]] = loader
        else:
            others[domain] = loader
    stage["other_dataloaders"] = others


def _read_copies(dataset: dict[str, Any], file: str, classes: list[str]) -> None:
    """Under the same wrappers and pipeline."""
    for leaf in leaves(dict(dataset=dataset)):
        copies = dict(type="Translated", data_root=file, classes=classes, pipeline=leaf["pipeline"])
        leaf.clear()
        leaf.update(copies)
