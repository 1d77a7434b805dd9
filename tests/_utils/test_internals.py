"""Each private call as it is today, and its plain path with that call removed or changed."""

import subprocess
import sys
from types import SimpleNamespace

import numba
import pytest
import torch
import torch.nn.functional as F

from odtk._utils import internals


@pytest.fixture(autouse=True)
def fresh_probes():
    probes = internals._onednn_works, internals._addmm_activation_works
    for probe in probes:
        probe.cache_clear()
    yield
    for probe in probes:
        probe.cache_clear()


def takes_no_arguments():
    pass


def test_importing_it_imports_neither_library():
    code = "import sys, odtk._utils.internals; print({'torch', 'numba'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("state", ["as installed", "only private", "changed", "gone"])
def test_foreach(state, monkeypatch):
    if state != "as installed":
        monkeypatch.setattr(torch, "foreach", None, raising=False)
    for name in ("_foreach_copy_", "_foreach_sub_"):
        if state == "changed":
            monkeypatch.setattr(torch, name, takes_no_arguments)
        elif state == "gone":
            monkeypatch.delattr(torch, name)
    targets = [torch.zeros(2), torch.zeros(1)]
    internals.foreach_copy_(targets, [torch.tensor([4.0, 8.0]), torch.tensor([12.0])])
    internals.foreach_sub_(targets, [each.clone() for each in targets], alpha=0.25)
    internals.foreach_sub_(targets, [torch.ones(2), torch.ones(1)], alpha=2)
    internals.foreach_copy_([], [])
    assert [each.tolist() for each in targets] == [[1, 4], [7]]


@pytest.mark.parametrize("replacement", ["as installed", None, takes_no_arguments, torch.addmm])
def test_addmm_relu(replacement, monkeypatch):
    if replacement != "as installed":
        monkeypatch.setattr(torch, "_addmm_activation", replacement)
    result = internals.addmm_relu(torch.tensor([1.0, 1.0]), torch.tensor([[2.0]]), torch.tensor([[3.0, -3.0]]))
    assert result.tolist() == [[7, 0]]
    assert internals._addmm_activation_works() == (replacement == "as installed")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("relu", [False, True])
def test_onednn_convolution(relu):
    torch.manual_seed(0)
    weight, bias, x, residual = (
        torch.randn(6, 2, 3, 3),
        torch.randn(6),
        torch.randn(1, 4, 7, 9),
        torch.randn(1, 6, 4, 5),
    )
    x, residual = (each.contiguous(memory_format=torch.channels_last) for each in (x, residual))
    convolve, wanted = internals.onednn_convolution(weight, bias, 2, 1, 2, relu), F.conv2d(x, weight, bias, 2, 1, 1, 2)
    torch.testing.assert_close(convolve(x), wanted.relu() if relu else wanted)
    torch.testing.assert_close(convolve(x, residual), (wanted + residual).relu() if relu else wanted + residual)


@pytest.mark.parametrize(
    "operator",
    [
        None,
        SimpleNamespace(default=takes_no_arguments),
        SimpleNamespace(default=lambda x, *_: x, binary=lambda x, *_: x),
    ],
    ids=["gone", "other arguments", "other results"],
)
def test_without_a_working_onednn_operator_there_is_no_fused_convolution(operator, monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_convolution_pointwise", operator)
    assert internals.onednn_convolution(torch.ones(1, 1, 1, 1), torch.ones(1), 1, 0, 1, False) is None


def compiled_function(direct_load):
    cache = SimpleNamespace(load_overload=lambda *_: "plain", _load_overload=direct_load)
    return SimpleNamespace(_cache=cache)


@pytest.mark.parametrize(("direct_load", "wanted"), [(lambda *_: "direct", "direct"), (takes_no_arguments, "plain")])
def test_a_changed_cache_is_loaded_in_numbas_own_way(direct_load, wanted, monkeypatch):
    monkeypatch.setattr("numba.core.runtime.rtsys.initialize", lambda context: None)
    internals.speed_up_cache_loads(compiled := compiled_function(direct_load))
    assert compiled._cache.load_overload("signature", "context") == wanted


def test_without_numbas_private_modules_functions_are_left_as_they_are(monkeypatch):
    assert internals.numba_options_without_reference_counts.__wrapped__() == {"_nrt": False}
    monkeypatch.setitem(sys.modules, "numba.core.runtime", None)
    monkeypatch.setitem(sys.modules, "numba.core.cpu", None)
    internals.speed_up_cache_loads(compiled := compiled_function(lambda *_: "direct"))
    assert compiled._cache.load_overload("signature", "context") == "plain"
    assert internals.numba_options_without_reference_counts.__wrapped__() == {}


def test_todays_numba_has_the_direct_load():
    compiled = numba.njit(takes_no_arguments, cache=True)
    internals.speed_up_cache_loads(compiled)
    assert compiled._cache.load_overload.__module__ == internals.__name__


@pytest.mark.parametrize(("attributes", "count"), [(set(), 1), ([], 0)], ids=["as installed", "changed"])
def test_the_vector_width_is_asked_for_only_where_it_can_be(attributes, count):
    internals.prefer_512_bit_vectors(SimpleNamespace(function=SimpleNamespace(attributes=attributes)))
    assert len(attributes) == count
