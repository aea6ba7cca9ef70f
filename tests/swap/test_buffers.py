import numpy
import pytest
import torch

from headrace import InvalidInputError
from headrace.swap import aio_handle


@pytest.fixture
def handle():
    return aio_handle()


VIEWS = {
    "whole": lambda values: values,
    "transposed": lambda values: values.T,
    "strided": lambda values: values[1::2, ::3],
    "row": lambda values: values[3],
    "scalar": lambda values: values[2, 2, ...],
    "empty": lambda values: values[:0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.complex64, "<f2", ">i8", "M8[s]", "S3"], ids=str)
def test_a_file_holds_the_elements_in_row_major_order(handle, path, view, dtype):
    if isinstance(dtype, str):
        values = numpy.arange(1, 61).reshape(6, 10).astype(dtype)
        blank, expected = numpy.zeros_like(values), numpy.zeros_like(values)
        stored = view(values).tobytes()
    else:
        values = (torch.arange(60).reshape(6, 10) % 7).to(dtype)
        blank, expected = torch.zeros_like(values), torch.zeros_like(values)
        stored = bytes(view(values).clone(memory_format=torch.contiguous_format).untyped_storage())
    handle.sync_pwrite(view(values), path)
    assert path.read_bytes() == stored
    handle.sync_pread(view(blank), path)
    view(expected)[...] = view(values)
    assert blank.tolist() == expected.tolist()


def test_lazy_conjugates_are_written_and_read_by_value(handle, path):
    values, target = torch.tensor([1 + 2j, 3 - 4j]), torch.zeros(2, dtype=torch.complex64).conj()
    handle.sync_pwrite(values.conj(), path)
    handle.sync_pread(target, path)
    assert numpy.fromfile(path, numpy.complex64).tolist() == target.tolist() == [1 - 2j, 3 + 4j]


def test_parameters_and_inference_tensors_can_be_read_into(handle, path):
    with torch.inference_mode():
        inferred = torch.zeros(3, 2).T
    handle.sync_pwrite(torch.nn.Parameter(torch.arange(6.0).reshape(2, 3)), path)
    for target in [torch.nn.Parameter(torch.zeros(2, 3)), torch.nn.Parameter(torch.zeros(3, 2).T), inferred]:
        handle.sync_pread(target, path)
        assert target.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_an_unpinned_source_may_be_changed_and_freed_once_its_write_has_begun(handle, path):
    source = torch.ones(16 << 20)
    handle.async_pwrite(source, path)
    source.zero_().untyped_storage().resize_(0)
    assert handle.wait() == 1
    assert numpy.fromfile(path, numpy.float32).sum(dtype=float) == 16 << 20


def test_a_pending_write_outlasts_its_tensor_s_memory_being_replaced(handle, path):
    parameter = torch.nn.Parameter(torch.ones(4 << 20))
    handle.async_pwrite(parameter, path)
    parameter.data = torch.empty(0)
    handle.wait()
    assert numpy.fromfile(path, numpy.float32).sum() == 4 << 20


def freed():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [1, 2], "a torch tensor or a NumPy array, not list"),
        (lambda: numpy.array([None]), "dtype object has no plain bytes"),
        (lambda: torch.ones(4).to_sparse(), "no plain bytes"),
        (lambda: torch.ones(4, device="meta"), "no plain bytes"),
        (freed, "storage has been freed"),
        (lambda: numpy.frombuffer(b"abcd", numpy.uint8), "read-only"),
        (lambda: torch.ones(1).expand(4), "share memory"),
    ],
)
def test_what_cannot_be_read_into_is_refused(handle, path, make, message):
    path.write_bytes(bytes(100))
    with pytest.raises(InvalidInputError, match=message):
        handle.async_pread(make(), path)
    assert handle.wait() == 0


@pytest.mark.parametrize("example", [torch.empty(0, dtype=torch.bfloat16), numpy.empty(0, numpy.float16)], ids=type)
def test_a_locked_buffer_and_its_views_are_pinned_until_it_is_freed(handle, example):
    locked = aio_handle().new_cpu_locked_tensor(num_elem=5000, example_tenosr=example)
    assert (type(locked), locked.dtype, locked.shape) == (type(example), example.dtype, (5000,))
    assert (locked.data_ptr() if torch.is_tensor(locked) else locked.ctypes.data) % 4096 == 0
    assert all(map(handle.is_pinned, [locked, locked[4999:], locked[::7], locked[10:10]]))
    assert not any(map(handle.is_pinned, [example, torch.ones(5000), numpy.ones(5000)]))
    assert [handle.free_cpu_locked_tensor(it) for it in (locked[1:], locked, locked)] == [False, True, False]
    assert not handle.is_pinned(locked)


def test_a_locked_buffer_may_be_empty_but_not_boundless(handle):
    empty = handle.new_cpu_locked_tensor(0, torch.ones(1))
    assert (empty.shape, handle.free_cpu_locked_tensor(empty)) == ((0,), True)
    for count in [1 << 55, 1 << 62]:
        with pytest.raises(MemoryError, match="cannot map"):
            handle.new_cpu_locked_tensor(count, torch.ones(1))
