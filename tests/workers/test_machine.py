"""Memory limits and the assignment of workers to cores and GPUs."""

import pytest

from evocnn.workers import machine


@pytest.mark.parametrize(
    ("cgroup_entry", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_cgroup_memory_limit_bounds_the_worker_count(
    tmp_path, monkeypatch, cgroup_entry, limit_file
):
    (tmp_path / limit_file).parent.mkdir(parents=True)
    (tmp_path / limit_file).write_text("1500000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{cgroup_entry}\n")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "PROCESS_CGROUPS", tmp_path / "cgroup")
    detected = machine.detect_machine()
    assert (detected.free_bytes, detected.default_worker_count) == (1_500_000_000, 1)


@pytest.mark.parametrize(
    ("usage_bytes", "expected"), [(900_000_000, 400_000_000), (1_400_000_000, 0), (0, 10**9)]
)
@pytest.mark.parametrize(
    ("cgroup_entry", "group", "limit_name", "usage_name", "prefix"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", ""),
        ("4:memory:/job", "memory/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_cgroup_usage_is_subtracted_except_for_the_page_cache(
    tmp_path,
    monkeypatch,
    cgroup_entry,
    group,
    limit_name,
    usage_name,
    prefix,
    usage_bytes,
    expected,
):
    statistics = {"active_file": 10**8, "inactive_file": 2 * 10**8, "shmem": 5 * 10**7}
    (directory := tmp_path / group).mkdir(parents=True)
    (directory / limit_name).write_text(f"{10**9}\n")
    (directory / usage_name).write_text(f"{usage_bytes}\n")
    lines = (f"{prefix}{key} {value}\n" for key, value in statistics.items())
    (directory / "memory.stat").write_text("".join(lines))
    (tmp_path / "cgroup").write_text(f"{cgroup_entry}\n")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "PROCESS_CGROUPS", tmp_path / "cgroup")
    assert machine.detect_machine().free_bytes == expected


def test_slots_are_distributed_over_cores_and_gpus():
    cores = (2, 3, 6)

    def allocate_slots(cpu_quota, gpus=()):
        host, slots = machine.Machine("", cores, cpu_quota, 10**11, gpus), []
        for _ in range(host.default_worker_count):
            slots.append(host.allocate_slot(slots, host.default_worker_count))
        return slots

    assert [slot.cores for slot in allocate_slots(3)] == [(2,), (3,), (6,)]
    assert [slot.cores for slot in allocate_slots(2)] == [cores] * 2
    assert [slot.gpu for slot in allocate_slots(3, ("a", "b"))] == ["a", "b"]


@pytest.mark.parametrize(
    ("gpu_count", "cpu_quota", "free_bytes", "expected"),
    [
        (1, 16, 10**11, 16),
        (4, 16, 10**11, 4),
        (1, 6, 10**11, 6),
        (1, 16, 3 * 10**9, 3),
        (2, 1, 0, 1),
    ],
)
def test_gpu_workers_split_the_cores_for_compilation(gpu_count, cpu_quota, free_bytes, expected):
    gpus = tuple(map(str, range(gpu_count)))
    host = machine.Machine("", tuple(range(16)), cpu_quota, free_bytes, gpus)
    assert host.allocate_slot([], gpu_count).core_count == expected
