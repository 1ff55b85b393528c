"""Compiles kernels with llvmlite, and runs a table of calls without the GIL. Only this module imports llvmlite."""

from __future__ import annotations

import collections
import ctypes
import functools
import importlib.util
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

NAME = "@kernel"
"""What each kernel's source calls it. It takes a pointer to its arguments, which are 64-bit words."""
MOST_ARGUMENTS = 256
_RECENT_MODULES = 8
_DRIVER = f"""define void {NAME}(ptr %table, ptr %bases) {{
entry:
  %arguments = alloca i64, i64 {MOST_ARGUMENTS}
  br label %call
call:
  %at = phi ptr [%table, %entry], [%after, %launch]
  %kernel = load ptr, ptr %at
  %ended = icmp eq ptr %kernel, null
  br i1 %ended, label %end, label %begin
begin:
  %counted = getelementptr i64, ptr %at, i64 1
  %count = load i64, ptr %counted
  br label %argument
argument:
  %i = phi i64 [0, %begin], [%next, %argument]
  %next = add i64 %i, 1
  %pair = getelementptr [2 x i64], ptr %at, i64 %next
  %number = load i64, ptr %pair
  %second = getelementptr i64, ptr %pair, i64 1
  %offset = load i64, ptr %second
  %where = getelementptr i64, ptr %bases, i64 %number
  %base = load i64, ptr %where
  %word = add i64 %base, %offset
  %slot = getelementptr i64, ptr %arguments, i64 %i
  store i64 %word, ptr %slot
  %more = icmp slt i64 %next, %count
  br i1 %more, label %argument, label %launch
launch:
  call void %kernel(ptr %arguments)
  %after = getelementptr [2 x i64], ptr %pair, i64 1
  br label %call
end:
  ret void
}}"""
"""A call in the table is a kernel's address, a count, and for each argument the number of a base and an offset."""


class Target(NamedTuple):
    """A processor: the bytes in a vector register, how many of those it has, and its names in LLVM."""

    vector_bytes: int
    registers: int
    cpu: str
    features: str


@dataclass(eq=False)
class Compiled:
    """A kernel's machine code. It is freed once nothing holds this, or another kernel of the same module."""

    address: int
    engine: Any  # owns the code


_compiled: weakref.WeakValueDictionary[tuple[Target, str], Compiled] = weakref.WeakValueDictionary()
_recent: collections.deque[list[Compiled]] = collections.deque(maxlen=_RECENT_MODULES)
"""Keeps the latest modules alive, so that an executor which is made again need not compile again."""
_lock = threading.Lock()


def is_installed() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def host() -> Target:
    features = _llvm().get_host_cpu_features()
    width = 64 if features.get("avx512bw") else 32 if features.get("avx2") else 16
    is_narrow_x86 = width < 64 and _llvm().get_process_triple().startswith("x86")
    return Target(width, 16 if is_narrow_x86 else 32, _llvm().get_host_cpu_name(), features.flatten())


def compile_all(sources: Iterable[str], target: Target) -> dict[str, Compiled]:
    """The code of each source. Those whose code is not in memory already go into one module."""
    llvm, wanted = _llvm(), dict.fromkeys(sources)
    with _lock:
        found = {source: code for source in wanted if (code := _compiled.get((target, source))) is not None}
        if missing := [source for source in wanted if source not in found]:
            machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
                cpu=target.cpu, features=target.features, opt=2, jit=True
            )
            module = llvm.parse_assembly(module_of(missing, target))
            module.verify()
            engine = llvm.create_mcjit_compiler(module, machine)
            engine.finalize_object()
            for at, source in enumerate(missing):
                found[source] = _compiled[target, source] = Compiled(engine.get_function_address(f"kernel{at}"), engine)
            _recent.append([found[source] for source in missing])
        return found


def module_of(sources: Iterable[str], target: Target) -> str:
    """Kernels as one module. Without the attribute, LLVM halves 512-bit vectors on processors that prefer that."""
    lines = [line for at, source in enumerate(sources) for line in source.replace(NAME, f"@kernel{at}").split("\n")]
    declared = {line: None for line in lines if line.startswith("declare")}
    attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{target.vector_bytes * 8}" }}'
    return "\n".join([*declared, *(line for line in lines if line not in declared), attributes])


@functools.cache
def driver() -> Any:
    """A function of the addresses of a table and of its bases."""
    compiled = compile_all([_DRIVER], host())[_DRIVER]
    function: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(compiled.address)
    function.engine = compiled.engine
    return function
