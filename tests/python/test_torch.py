"""tiercel.torch and the back end for torch.compile, beside eager PyTorch."""

import collections
import concurrent.futures
import gc
import io
import re
import weakref
from pathlib import Path

import pytest
from samples import fails, run_script

import tiercel

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn = torch.nn
pytestmark = [pytest.mark.doors, pytest.mark.filterwarnings("error:Tiercel leaves")]


@pytest.fixture(autouse=True)
def exact_inference():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    yield
    torch.compiler.reset()


@pytest.fixture
def builds(monkeypatch):
    """The engines that have been built."""
    engines, build = [], tiercel.build
    monkeypatch.setattr(tiercel, "build", lambda *a, **k: (engines.append(e := build(*a, **k)), e)[1])
    return engines


def by_module(module, *args, **options):
    return tiercel.torch.compile(module, args, **options)


def by_backend(module, *_, **options):
    return torch.compile(module, backend=tiercel.torch.backend, options=options or None)


doors = pytest.mark.parametrize("door", [by_module, by_backend])


def network(device):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    return nn.Sequential(*layers).to(device).eval()


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def assert_agree(fast, module, *args, **kwargs):
    with torch.no_grad():
        torch.testing.assert_close(fast(*args, **kwargs), module(*args, **kwargs), rtol=1e-4, atol=1e-4)


@doors
def test_weights_that_change_never_give_stale_answers(door, device, builds):
    module, x = network(device), torch.randn(2, 3, 9, 9, device=device)
    fast, spare = door(module, x), network(device).state_dict()
    alias = module[0].bias.data

    def train():
        optimiser = torch.optim.Adam(module.parameters(), 0.1, fused=True)
        module(x).sum().backward()
        optimiser.step()

    def count_statistics():
        module.train()(x + 1)
        module.eval()

    changes = [
        lambda: None,
        lambda: module[5].weight.data.mul_(-1),
        lambda: alias.add_(1),
        lambda: setattr(module[0].weight, "data", module[0].weight.data.flip(0)),
        lambda: setattr(module[5], "bias", nn.Parameter(torch.ones(4, device=device))),
        lambda: setattr(module[0].weight, "data", module[0].weight.data.transpose(2, 3)),
        # What `torch.utils.swap_tensors` does, which refuses a tensor that the exporter still refers to weakly.
        lambda: torch._C._swap_tensor_impl(module[1].running_mean, torch.ones(8, device=device)),
        lambda: module.load_state_dict(spare),
        lambda: torch._foreach_mul_([weight.data for weight in module.parameters()], 0.5),
        train,
        count_statistics,
    ]
    for number, change in enumerate(changes):
        print(f"change {number}")
        with torch.no_grad():
            fast(x)  # The eager run has touched the weights, so this one puts them at rest again.
        change()
        assert_agree(fast, module, x)
    assert len(builds) == 1

    module[2] = nn.Tanh()
    assert_agree(fast, module, x)


@pytest.mark.parametrize("kind", [{"foreach": True}, {"fused": True}])
def test_optimisers_work_as_before_while_lists_are_watched(kind, device):
    def trained(**options):
        weights = [nn.Parameter(torch.arange(3.0, device=device) + shift) for shift in range(2)]
        optimiser = torch.optim.AdamW(weights, 0.1, **options)
        for _ in range(3):
            (weights[0] * weights[1]).sum().backward()
            optimiser.step()
        return weights

    tiercel.torch._weights.watch_writes_to_lists()
    torch.testing.assert_close(trained(**kind), trained(foreach=False))
    lists = [torch.ones(2, device=device)]
    torch.compile(lambda: torch._foreach_add_(lists, 1), backend="aot_eager")()
    assert lists[0].tolist() == [2, 2]


def test_children_that_change_places():
    module, x = nn.Sequential(collections.OrderedDict(first=nn.Tanh(), second=nn.Sigmoid())).eval(), torch.randn(2, 4)
    fast, first = by_module(module, x), module.first
    del module.first
    module.first = first
    assert_agree(fast, module, x)


def test_a_weight_that_was_absent_or_is_tied(builds):
    module, x = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Tanh(), nn.Linear(4, 4)).eval(), torch.randn(2, 4)
    module[2].weight = module[0].weight
    fast = by_module(module, x)
    module[2].weight.data.mul_(2)
    assert_agree(fast, module, x)
    assert len(builds) == 1
    module[0].bias = nn.Parameter(torch.ones(4))
    assert_agree(fast, module, x)
    module[2].weight = nn.Parameter(torch.eye(4))
    assert_agree(fast, module, x)


def test_two_compiled_modules_share_weights_in_foreign_memory(builds):
    module, x = nn.Linear(4, 4).eval(), torch.randn(2, 4)
    array = torch.randn(4).numpy().copy()
    module.bias = nn.Parameter(torch.from_numpy(array))
    first, second = by_module(module, x), by_module(module, x)
    for change in (lambda: module.weight.data.add_(1), lambda: array.fill(3)):
        change()
        with torch.no_grad():
            results = first(x), second(x)
        assert all(torch.allclose(result, module(x), atol=1e-5) for result in results)
    assert len(builds) == 2


def test_structured_calls_can_be_saved_and_loaded(device, tmp_path):
    def function(a, b, *, extra, scale):
        total = (a + 2 * b + extra["c"]) * scale
        return {"total": total, "rest": [total, a, None, (total > 0).nonzero()]}

    module, x = Function(function), torch.randn(3, 4, device=device)
    fast = tiercel.torch.compile(module, (x, x), {"scale": 2.0, "extra": {"c": x}})
    fast.save(tmp_path / "engine")
    torch.save(fast, pickled := io.BytesIO())
    loaded = tiercel.torch.load(tmp_path / "engine", device=device)
    a, b, c = torch.randn(3, 4, 3, device=device).transpose(1, 2)
    for one in (fast, loaded, torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)):
        assert_agree(one, module, a, b, extra={"c": c}, scale=2.0)
    assert_agree(fast, module, a, b, extra={"c": c}, scale=-1.0)
    with fails("invalid_argument", "called as its example was"):
        loaded(a, b, extra={"c": c}, scale=-1.0)
    with fails("invalid_argument", "torch.float32"):
        loaded(a.double(), b, extra={"c": c}, scale=2.0)
    with fails("invalid_argument", "must have the shape"):
        loaded(a[:1], b, extra={"c": c}, scale=2.0)


def test_dynamic_shapes_share_an_engine_and_others_get_their_own(device, builds):
    module = network(device)
    fast = by_module(
        module, torch.randn(2, 3, 9, 9, device=device), dynamic_shapes=({0: torch.export.Dim("n", max=6)},)
    )
    for batch, count in ((1, 1), (6, 1), (7, 2), (3, 2)):
        assert_agree(fast, module, torch.randn(batch, 3, 9, 9, device=device))
        assert len(builds) == count
    assert fast.engine.inputs[0].profile.max == (6, 3, 9, 9)
    inputs = [torch.randn(1 + i % 4, 3, 9, 9, device=device) for i in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        results = list(threads.map(torch.no_grad()(fast), inputs))
    for x, y in zip(inputs, results, strict=True):
        assert_agree(lambda _, y=y: y, module, x)


def test_a_branch_on_a_dynamic_size_is_respected():
    module = Function(lambda x: x + 1 if x.shape[0] % 2 else x - 1)
    fast = by_module(module, torch.ones(4), dynamic_shapes={"args": ({0: torch.export.Dim.AUTO},)})
    for size in (6, 5):
        assert_agree(fast, module, torch.ones(size))


def test_the_back_end_keeps_modules_apart_and_follows_dynamos_sizes(device, builds):
    class Block(nn.Linear):
        def forward(self, x):
            y = super().forward(x).reshape(x.shape[0] * 2, 2)
            return y.relu() if y.sum() > 0 else -y

    modules = [Block(4, 4, device=device) for _ in range(2)]
    fasts = [torch.compile(module, backend="tiercel", dynamic=True) for module in modules if tiercel.torch]
    for batch in (3, 5, 9):
        for fast, module in zip(fasts, modules, strict=True):
            assert_agree(fast, module, torch.rand(batch, 4, device=device))
    assert 3 <= len(builds) <= 4
    weight = weakref.ref(modules[1].weight)
    del modules, fasts, fast, module
    gc.collect()
    assert weight() is None


@doors
def test_gradients_are_an_error(door, device):
    module, x = nn.Linear(4, 4, device=device), torch.randn(2, 4, device=device)
    fast = door(module, x)
    y = fast(x)
    torch.testing.assert_close(y, module(x))
    with fails("unsupported", "inference only"):
        y.sum().backward()
    with fails("unsupported", "inference only"):
        fast(x.clone().requires_grad_())
    with torch.inference_mode():
        torch.testing.assert_close(fast(x), module(x))


@doors
@pytest.mark.parametrize(
    ("function", "reason"),
    [(lambda x: torch.linalg.qr(x)[1], "exporter failed"), (lambda x: x.add_(1) * 2, "in place")],
)
def test_what_cannot_be_exported_runs_in_pytorch(door, function, reason):
    ours, theirs = torch.eye(3), torch.eye(3)
    with pytest.warns(UserWarning, match=f"leaves this call to PyTorch.*{reason}"):
        result = door(Function(function), ours)(ours)
    torch.testing.assert_close((result, ours), (function(theirs), theirs))


@doors
def test_precisions(door, device, builds):
    module, x = nn.Linear(64, 64, device=device), torch.randn(8, 64, device=device)
    with torch.no_grad():
        torch.testing.assert_close(door(module, x, precision="fp16")(x), module(x), rtol=0, atol=1e-2)
        assert builds[0].precision == "fp16"
        with torch.autocast(device, torch.bfloat16):
            torch.testing.assert_close(door(module, x)(x), module(x), rtol=0, atol=5e-2)


def test_mistakes_are_named():
    with fails("invalid_argument", r"tiercel\.torch\.compile\(module"):
        tiercel.build(nn.ReLU())
    with pytest.raises(TypeError, match="no option 'fp16'"):
        by_module(nn.ReLU(), torch.ones(1), fp16=True)


def test_an_installed_package_is_found_by_its_entry_point(tmp_path):
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    group, target = re.search(r'entry-points\.(torch\w+)]\ntiercel = "(.*)"', project).groups()
    (folder := tmp_path / "installed-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: installed\nVersion: 1\n")
    (folder / "entry_points.txt").write_text(f"[{group}]\ntiercel = {target}\n")
    script = """
        sys.path.append(sys.argv[1])
        import torch
        assert "tiercel.torch" not in sys.modules
        assert torch._dynamo.lookup_backend("tiercel") is sys.modules["tiercel.torch"].backend
    """
    result = run_script(script, tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.gpu
def test_a_run_keeps_to_the_current_stream_and_a_captured_one_outlives_a_refit():
    module, x = network("cuda"), torch.zeros(2, 3, 9, 9, device="cuda")
    fast, stream, graph = by_module(module, x), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    values = torch.randn_like(x)
    torch.cuda.synchronize()
    with torch.no_grad():
        with torch.cuda.stream(stream):
            fast(x)
            torch.cuda._sleep(1_000_000_000)
            late = fast(x.copy_(values)).clone()
            assert not stream.query()
        stream.synchronize()
        with torch.cuda.graph(graph):
            y = fast(x)
        assert_agree(lambda _: late, module, values)
        module.load_state_dict(network("cuda").state_dict())
        fast(x)
        graph.replay()
    assert_agree(lambda _: y, module, x)
