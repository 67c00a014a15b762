import pytest

from gcnkit import InputError
from gcnkit.storage import limits

resource = pytest.importorskip("resource")


@pytest.mark.parametrize(
    ("size", "expected"),
    [(" 1.5 gb ", 1.5e9), ("1,5GB", 1.5e9), ("512Mi", 2**29), ("1T", 1e12), ("2000000", 2e6)],
)
def test_parse_memory_accepts_common_units(size, expected):
    assert limits.parse_memory(size) == expected


@pytest.mark.parametrize(
    "size", ["", "8", 8, "GB", "-1GB", "0GB", "lots", "1,500MB", True, None, float("nan")]
)
def test_parse_memory_rejects_invalid_sizes(size):
    with pytest.raises(InputError, match=r"`memory` must be .* such as 8GB"):
        limits.parse_memory(size)


def test_stated_limit_applies_within_block():
    before = limits.get_memory_limit()
    with limits.limit_memory(500_000_000), limits.limit_memory(None):
        limits.check_memory(500_000_000, "This", "")
        with pytest.raises(InputError, match=r"2\.0 GB of memory, and `memory` allows 500 MB\. Go"):
            limits.check_memory(2e9, "This", "Go.")
    assert limits.get_memory_limit() == before


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "7000", "a/memory.max": "max"}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "7000", "c/memory.max": "1"}),
        ("0::/", {"memory.max": "7000"}),
        ("3:cpu:/a\n2:memory:/b\n0::/", {"memory/b/memory.limit_in_bytes": "7000"}),
        ("2:memory:/docker/unseen", {"memory/memory.limit_in_bytes": "7000"}),
    ],
)
def test_cgroup_limit_applies(tmp_path, monkeypatch, membership, files):
    for name, text in {"own": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_PROCESS_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    assert limits.get_memory_limit() == 7000


@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
def test_resource_limit_applies(monkeypatch, kind):
    unlimited = resource.RLIM_INFINITY
    monkeypatch.setattr(resource, "getrlimit", lambda k: (7000 if k == kind else unlimited,) * 2)
    assert limits.get_memory_limit() == 7000
