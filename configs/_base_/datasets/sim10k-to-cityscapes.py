_base_ = "benchmark_600.py"

train_dataloader = dict(dataset=dict(type="SIM10k", data_root="data/sim10k"))
