import hashlib


def derive_seed(seed: int, purpose: str) -> int:
    """A seed that is unrelated to the one for any other purpose, and the same on every rank."""
    # Three bytes leave room for what mmengine adds per rank and worker.
    return int.from_bytes(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:3], "big")
