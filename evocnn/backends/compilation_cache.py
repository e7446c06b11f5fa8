"""Compiled executables on disk.

JAX's own cache writes in place and never replaces an entry, so an entry that a kill or a full disk
has corrupted stays corrupt. This one verifies a checksum, and recompiles a corrupt entry.
"""

from random import Random

import jax
from jax._src import compilation_cache

from evocnn import cache

EVICTIONS_PER_LIMIT = 50
"""Eviction reads every file's size, so it runs this often for each size limit of bytes written."""


class CompilationCache:
    def __init__(self) -> None:
        self._path = cache.get_cache_root() / "programs"  # Part of JAX's `CacheInterface`.
        self._random = Random()

    def get(self, key: str) -> bytes | None:
        return cache.read_entry("programs", key)

    def put(self, key: str, value: bytes) -> None:
        cache.write_entry("programs", key, value, durable=False)
        threshold = self._random.random() * cache.get_size_limit("programs")
        if threshold < EVICTIONS_PER_LIMIT * len(value):
            cache.evict_lru_entries("programs")


def enable_compilation_cache() -> None:
    jax.config.update("jax_compilation_cache_dir", str(cache.get_cache_root() / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if not cache.is_writable("programs"):  # XLA writes its autotuning results there by itself.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    # JAX has no public API for a custom cache. A test verifies that this one is in use.
    compilation_cache.get_file_cache = lambda path: (CompilationCache(), path)  # type: ignore[assignment,return-value]
