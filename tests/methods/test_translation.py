import json
import shutil

import numpy as np
import pytest
import torch
from helpers import SMALL_TRANSLATOR, config_with_attributes, edited_copy
from PIL import Image
from pycocotools.coco import COCO
from torch import nn

from mmuda import apis
from mmuda.apis.demo import DETECTOR
from mmuda.errors import UserError
from mmuda.methods.translation import stage as translating
from mmuda.methods.translation.cycle_gan import CycleGAN
from mmuda.methods.translation.dataset import Translated
from mmuda.methods.translation.translator import Generator, Translator
from mmuda.models.image_networks import InstanceNorm

SMALL = {"stages.translation": SMALL_TRANSLATOR}


class Affine(nn.Module):
    def __init__(self, gain, shift):
        super().__init__()
        self.gain, self.shift = gain, shift

    def forward(self, pixels):
        return self.gain * pixels + self.shift


def flat(level):
    """A batch of one image that the translator sees as `level` everywhere."""
    return dict(inputs=[torch.full((3, 20, 40), (level + 1) * 127.5)])


@pytest.fixture
def known():
    model = CycleGAN(Translator(4, 1), crop=32, history=2)
    model.detector.generators.update(dict(target=Affine(1, 0.3), source=Affine(0.5, 0)))
    model.detector.discriminators.update(dict(target=Affine(2, 0), source=Affine(1, 0.1)))
    return model


def test_the_losses_at_known_networks(known):
    images = known.prepare(flat(-0.4), flat(0.6))  # Translated, they are -0.1 and 0.3.
    losses = known.generator_losses(images) | known.discriminator_losses(images)
    assert {name: value.item() for name, value in losses.items()} == pytest.approx(
        dict(
            loss_adversarial=(-0.2 - 1) ** 2 + (0.4 - 1) ** 2,
            loss_cycle=10 * (abs(-0.05 + 0.4) + abs(0.6 - 0.6)),
            loss_identity=5 * (0.2 + 0.3),
            loss_discriminator_source=((-0.3 - 1) ** 2 + 0.4**2) / 2,
            loss_discriminator_target=((1.2 - 1) ** 2 + 0.2**2) / 2,
        ),
        rel=1e-5,
    )


def test_half_of_the_discriminators_fakes_are_among_the_latest(known):
    for level in (-0.3, 0.2, 0.7):  # The first is forgotten.
        known.remember([known.prepare(flat(level), flat(0.5))])
    images = known.prepare(flat(-0.3), flat(0.5))
    seen = [
        known.discriminator_losses(images)["loss_discriminator_target"].item() for _ in range(400)
    ]
    values, counts = np.unique(np.round(seen, 3), return_counts=True)
    assert values.tolist() == [0, 0.5, 2]  # (2 * (level + 0.3)) ** 2 / 2
    assert (counts / 400).tolist() == pytest.approx([0.5, 0.25, 0.25], abs=0.12)


def test_the_discriminator_loss_trains_no_generator_and_the_full_size_is_cyclegans():
    model = CycleGAN(Translator(4, 1), crop=32)
    sum(model.discriminator_losses(model.prepare(flat(0.1), flat(0.2))).values()).backward()
    assert all(w.grad is None for w in model.detector.generators.parameters())
    assert all(w.grad is not None for w in model.detector.discriminators.parameters())

    with torch.device("meta"):
        full, pixels = Translator(), torch.zeros(1, 3, 256, 256)
        assert full.discriminators["source"](pixels).shape == (1, 1, 30, 30)
    layers = [(3, 64, 7), (64, 128, 3), (128, 256, 3)] * 2 + [(256, 256, 3)] * 18
    weights = sum(inputs * outputs * kernel**2 for inputs, outputs, kernel in layers)
    assert sum(w.numel() for w in full.generators["source"].parameters()) == weights + 3


@pytest.mark.parametrize("images", [1, 3])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("gradients_layout", [torch.contiguous_format, torch.channels_last])
def test_instance_norm_and_its_gradient_equal_the_definition(images, layout, gradients_layout):
    maps = torch.randn(images, 5, 6, 7).clone(memory_format=layout).requires_grad_()
    upstream = torch.randn(maps.shape).clone(memory_format=gradients_layout)
    variance, mean = torch.var_mean(maps, (2, 3), correction=0, keepdim=True)
    both = InstanceNorm()(maps), (maps - mean) / (variance + 1e-5).sqrt()
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(each, maps, upstream) for each in both))


@pytest.mark.parametrize("shape", [(1, 1), (5, 90), (33, 47)])
def test_any_image_keeps_its_size(shape):
    image = torch.randint(256, (3, *shape)).byte()
    assert Translator(4, 1, skip=True)(image)[0].shape == image.shape


@pytest.mark.report
def test_the_copies_are_a_coco_data_set_with_scaled_boxes_and_scores(
    quick_adapt, scenes, tmp_path, monkeypatch
):
    forward = Generator.forward  # Every copy is its original's negative.
    monkeypatch.setattr(Generator, "forward", lambda self, x: 1e-6 * forward(self, x) - x)

    def with_a_crowd(coco):
        for box in coco["annotations"][::3]:
            box["iscrowd"] = 1

    source, run = edited_copy(scenes.source, tmp_path / "s.json", with_a_crowd), tmp_path / "run"
    options = {"stages.translation": dict(SMALL_TRANSLATOR, translator=dict(zoom=0.5))}
    quick_adapt(run, source, method="progressive", iters=5, cfg_options=options)
    copies, originals = COCO(run / "translation/source.json"), COCO(source)
    assert len(copies.imgs) == 4 * (2 + 3)  # What the two later stages draw.
    assert not (run / "translation/target.json").exists()
    ids = {image["file_name"]: number for number, image in originals.imgs.items()}
    for number, image in copies.imgs.items():
        ours = copies.imgToAnns[number]
        theirs = originals.imgToAnns[ids[image["original"].rpartition("/")[2]]]
        assert [(copies.cats[b["category_id"]]["name"], b["iscrowd"]) for b in ours] == [
            (originals.cats[b["category_id"]]["name"], b["iscrowd"]) for b in theirs
        ]
        np.testing.assert_allclose(
            [b["bbox"] for b in ours], [np.divide(b["bbox"], 2) for b in theirs]
        )
        copy = np.asarray(Image.open(run / "translation/source" / image["file_name"]), float)
        original = np.asarray(Image.open(image["original"]).resize((80, 48), Image.BILINEAR))
        assert np.abs(255 - copy - original).mean() < 4
    assert apis.inspect(run / "translation/source.json")["images"] == 20
    assert (run / "report.html").read_text().count("translated, score") == 2
    with pytest.raises(UserError, match="not a detector"):
        apis.export(run / "translation/final.pth", tmp_path / "export")

    file = run / "translation/source.json"
    coco = json.loads(file.read_text())
    coco["images"][0]["score"], coco["images"][1]["score"] = -0.2, 0.7
    file.write_text(json.dumps(coco))
    dataset = Translated(str(file), [], pipeline=config_with_attributes(DETECTOR).train_pipeline)
    samples = [dataset[index]["data_samples"] for index in range(20)]
    weight = {sample.img_path.rpartition("/")[2]: sample.loss_weight for sample in samples}
    assert [weight[image["file_name"]] for image in coco["images"][:2]] == [0, 0.7]
    assert not any(len(sample.gt_instances) for sample in samples)


def test_translating_resumes_without_redoing_whole_files(quick_adapt, tmp_path, monkeypatch):
    settings = dict(method="progressive", iters=20, cfg_options=SMALL, resume=True)
    quick_adapt(tmp_path / "whole", **settings)
    done, translate = [], translating._translate

    def counted(*arguments):
        done.append(arguments[-1])
        if len(done) == 40:
            raise KeyboardInterrupt
        return translate(*arguments)

    monkeypatch.setattr(translating, "_translate", counted)
    with pytest.raises(KeyboardInterrupt):
        quick_adapt(tmp_path / "cut", **settings)
    quick_adapt(shutil.move(tmp_path / "cut", tmp_path / "moved"), **settings)
    assert len(done) == 40 + 60 - 32
    for path in (tmp_path / "whole/translation").glob("source*/*.jpg"):
        assert path.read_bytes() == (tmp_path / "moved/translation/source" / path.name).read_bytes()


@pytest.mark.parametrize("names", [["translation.target"], ["other.source"], "source", ["target"]])
def test_a_labelled_domain_takes_only_labelled_data(quick_adapt, tmp_path, names):
    with pytest.raises(UserError, match=r"domains\.source is .* source, translation\.source"):
        quick_adapt(tmp_path, method="htcn", cfg_options={"stages.joint.domains.source": names})
