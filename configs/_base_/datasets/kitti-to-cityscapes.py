_base_ = "benchmark_600.py"

train_dataloader = dict(
    dataset=dict(type="KITTI", data_root="data/kitti", van_is_car=False, classes=["car"])
)
