import tempfile

from scdeconv._core.jit import kernel


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    def read_only(*args, **kwargs):
        raise PermissionError

    def double(x):
        return 2 * x

    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)  # how numba tries each folder
    compiled = kernel(double)
    assert compiled(21) == 42
    assert compiled.stats.cache_path is None
