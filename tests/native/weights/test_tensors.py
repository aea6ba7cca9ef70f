"""What is published comes back, bit for bit, and into the caller's own tensors."""

import pytest
import torch

import headrace
from support.equality import assert_identical
from support.tensors import every_dtype, noise
from support.waiting import wait_until
from support.weights import MIB, is_stamped, read, stamped


def layouts(dtype, seed):
    def make(*shape):
        return noise(*shape, dtype=dtype, seed=seed)

    views = [make(), make(0, 3), make(5, 7), make(5, 7).t(), make(9, 4)[1::2, 1:], make(3, 4, 5).permute(2, 0, 1)]
    return {f"{dtype} {index}": view for index, view in enumerate(views)}


@pytest.mark.parametrize("form", [dict, lambda tensors: iter(tensors.items())], ids=["dict", "iterator"])
def test_every_dtype_and_layout_comes_back(policy, form):
    source, target = (
        {name: it for dtype in every_dtype() for name, it in layouts(dtype, seed).items()} for seed in "ab"
    )
    addresses = [tensor.data_ptr() for tensor in target.values()]
    policy.publish(form(source), 1)
    policy.load_into(target)
    assert_identical(read(policy), source)
    assert_identical(target, source)
    assert [tensor.data_ptr() for tensor in target.values()] == addresses


def test_lazy_views_are_published_by_their_values(policy):
    source = {"conj": noise(4, dtype=torch.complex64).conj(), "expanded": torch.arange(3).expand(2, 3)}
    policy.publish(source, 1)
    assert_identical(read(policy), source)
    for name, view in source.items():
        with pytest.raises(headrace.InvalidInputError, match=f"'{name}' is an expanded or conjugate view"):
            policy.load_into({name: view}, names=[name])


def test_a_tensor_of_many_slabs_goes_from_any_layout_to_any_other(policy):
    source = torch.arange(18 * MIB, dtype=torch.int32).view(2, 1024, -1).transpose(1, 2)
    policy.publish({"x": source}, 1)
    for target in [torch.zeros(source.shape, dtype=torch.int32), torch.zeros_like(source)]:
        policy.load_into({"x": target})
        assert target.equal(source)


def tied_model():
    model = torch.nn.Sequential(torch.nn.Embedding(1024, 512), torch.nn.BatchNorm1d(512), torch.nn.Linear(512, 1024))
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize(
    "form", [lambda it: it, lambda it: it.state_dict(), lambda it: (pair for pair in it.state_dict().items())]
)
def test_tied_tensors_are_stored_once(policy, meter, form):
    source, target = tied_model(), tied_model()
    policy.publish(form(source), 1)
    assert 2 * MIB < meter.used() < 2.1 * MIB
    assert policy.load_into(target) == 1
    assert_identical(target.state_dict(), source.state_dict())
    assert target[2].weight is target[0].weight
    tensors = read(policy)
    tensors["0.weight"].zero_()
    assert tensors["2.weight"].equal(source[0].weight)


def test_a_tied_tensor_needs_only_one_of_its_names(policy):
    source, target = tied_model(), tied_model()
    policy.publish([*source.named_parameters(), *source.named_buffers()], 1)
    policy.load_into(target)
    assert_identical(target.state_dict(), source.state_dict())


def test_a_tie_of_the_target_alone_needs_equal_values(policy):
    one = torch.zeros(3)
    policy.publish({"a": torch.ones(3), "b": torch.ones(3)}, 1)
    policy.load_into({"a": one, "b": one})
    policy.publish({"a": torch.full([3], 2.0), "b": torch.full([3], 3.0)}, 2)
    with pytest.raises(headrace.InvalidInputError, match="ties 'b' to 'a'"):
        policy.load_into({"a": one, "b": one})
    assert one.tolist() == [1, 1, 1]


@pytest.mark.parametrize("length", [8, 3 * MIB])
def test_an_iterator_may_refill_one_buffer(policy, length):
    def refilling():
        buffer = torch.zeros(length, dtype=torch.int32)
        for index in range(4):
            # Behind torch's back, as a collective writes, and where a look at the start would not see it.
            buffer.numpy()[-1] = index // 2 + index
            yield str(index), buffer

    policy.publish(refilling(), 1)
    assert [int(tensor.sum()) for tensor in read(policy).values()] == [0, 1, 3, 4]


def test_views_of_one_buffer_can_be_loaded(policy):
    def views(fused):
        return {"qkv": fused, "q": fused[:2], "v": fused[4:], "across": fused[1:5]}

    source, target = noise(6, 3), torch.zeros(6, 3)
    policy.publish(views(source), 1)
    policy.load_into(views(target))
    assert_identical(target, source)


def test_all_differences_are_named_and_nothing_is_changed(policy):
    policy.publish({"same": torch.ones(2), "shape": torch.ones(2), "dtype": torch.ones(2), "extra": torch.ones(1)}, 1)
    target = {"same": torch.zeros(2), "shape": torch.zeros(1, 2), "dtype": torch.zeros(2).half()}
    target |= {f"absent{index}": torch.zeros(1) for index in range(20)}
    with pytest.raises(headrace.InvalidInputError) as refusal:
        policy.load_into(target)
    causes = ["target lacks 'extra'", "version lacks 'absent0'", "'absent19'", "[1, 2] in the target", "float16 [2] in"]
    assert all(cause in str(refusal.value) for cause in causes), refusal.value
    assert not any(tensor.any() for tensor in target.values())


def test_names_limit_what_is_read(policy, meter):
    policy.publish(stamped(1), 1)
    target, before = {**stamped(0), "other": "no tensor"}, meter.moved("read")
    policy.load_into(target, names=iter(["t2"]))
    assert meter.moved("read") - before == MIB
    assert [int(target[name][0]) for name in ["t1", "t2"]] == [31, 63]
    assert [*read(policy, names=["t3", "t0"])] == ["t0", "t3"]
    with pytest.raises(headrace.InvalidInputError, match="target lacks 't1', 'none'; the version lacks 'none'"):
        policy.load_into({}, names=["t1", "none"])


def test_a_state_dict_of_copies_is_refused(policy):
    model = torch.nn.Linear(2, 2)
    policy.publish(model, 1)
    model.register_state_dict_post_hook(lambda _, state, *__: state.update(bias=state["bias"].clone()))
    with pytest.raises(headrace.InvalidInputError, match="has copies of 'bias'"):
        policy.load_into(model)


def test_a_freed_shard_is_refused(policy):
    freed = torch.ones(1000)
    policy.publish({"x": freed}, 1)
    freed.untyped_storage().resize_(0)
    for call in [lambda: policy.publish({"x": freed}, 2), lambda: policy.load_into({"x": freed})]:
        with pytest.raises(headrace.InvalidInputError, match=r"'x'.*freed"):
            call()


def test_autograd_notices_a_load_and_inference_tensors_take_one(policy):
    model = torch.nn.Linear(2, 2)
    with torch.inference_mode():
        served = {"weight": torch.zeros(2, 2).t(), "bias": torch.zeros(2)}
    policy.publish(model, 1)
    policy.load_into(served)
    assert_identical(served, dict(model.state_dict()))
    loss = model(torch.ones(2, requires_grad=True)).sum()
    policy.load_into(model)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_source_may_change_at_once_and_results_outlast_their_version(policy, meter):
    source = stamped(1)
    policy.publish(source, 1)
    source["t0"].zero_()
    tensors = read(policy)
    policy.remove()
    wait_until(meter.is_empty)
    assert is_stamped(tensors, 1)
