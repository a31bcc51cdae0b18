# A fixed random 8,000 of SIM10k's 10,000 images.
_base_ = "sim10k-to-cityscapes.py"

train_dataloader = dict(dataset=dict(share=0.8, seed=0))
