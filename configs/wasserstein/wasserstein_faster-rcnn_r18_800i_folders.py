_base_ = ["../presets/tiny.py", "../_base_/methods/wasserstein.py"]
