"""Give a stage the data that its `domains` name: the run's own, and translated copies."""

from mmuda.config.files import Settings, plain
from mmuda.engine.run.data import pooled, read_instead
from mmuda.engine.stage.data_stage import order_images
from mmuda.errors import UserError, some_of
from mmuda.methods.translation.stage import copies_file

_LOADERS = dict(source="train_dataloader", target="target_dataloader")


def mix_domains(stage: Settings, translators: dict[str, Settings], classes: list[str]) -> None:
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
                labelled = classes if role == "source" else []
                read_instead(part, type="Translated", data_root=file, classes=labelled)
        loader = dict(own[role], dataset=pooled(parts))
        if domain in _LOADERS:
            stage[_LOADERS[domain]] = loader
        else:
            others[domain] = loader
    stage["other_dataloaders"] = others
