"""Models whose every element tells its version."""

MIB = 1 << 20


def stamped(version, mebibytes=4, count=4):
    import torch

    length = mebibytes * MIB // 4 // count
    return {
        f"t{index}": torch.arange(length, dtype=torch.int32) * 256 + (index * 31 + version) for index in range(count)
    }


def is_stamped(model, version):
    expected = stamped(version, sum(tensor.nbytes for tensor in model.values()) // MIB, len(model))
    return all(model[name].equal(tensor) for name, tensor in expected.items())


def read(weights, **options):
    with weights.open(timeout=0, **options) as opened:
        return dict(opened.items())
