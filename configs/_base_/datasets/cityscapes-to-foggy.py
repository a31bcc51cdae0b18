# Only the densest of the three fog levels.
_base_ = "benchmark_600.py"

train_dataloader = dict(dataset=dict(type="Cityscapes", data_root="data/cityscapes"))
target_dataset = dict(fog=[0.02])
val_dataloader = dict(dataset=dict(fog=[0.02]))
