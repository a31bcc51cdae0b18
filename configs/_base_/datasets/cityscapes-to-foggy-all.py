_base_ = "cityscapes-to-foggy.py"

target_dataset = dict(fog=[0.005, 0.01, 0.02])
val_dataloader = dict(dataset=dict(fog=[0.005, 0.01, 0.02]))
