# Every method with its paper's settings, on the three standard benchmarks in ./data, all with the
# VGG16 Faster R-CNN. The papers' batches are for one GPU.
seeds = [0, 1, 2]
gpus_per_job = 1

_detector = "mmuda::source_only/faster-rcnn_vgg16_70k_%s.py"
_cityscapes = dict(type="Cityscapes", data_root="data/cityscapes")
pairs = {
    name: dict(config=_detector % name, oracle=oracle)
    for name, oracle in (
        ("cityscapes-to-foggy", dict(_cityscapes, fog=[0.02])),
        ("sim10k-to-cityscapes", _cityscapes),
        ("kitti-to-cityscapes", _cityscapes),
    )
}
_names = ["strong-source", "wasserstein", "dss", "bdc", "da-faster", "swda"]
_names += ["htcn", "scda", "divmatch", "progressive", "mean-teacher"]
methods = {name: "mmuda::_base_/papers/" + name + ".py" for name in _names}
