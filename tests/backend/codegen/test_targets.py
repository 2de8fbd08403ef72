"""The emitted code is portable. For ARM it is only compiled here, and not run."""

import llvmlite.binding as llvm
import pytest

from ppl.backend.codegen import jit
from tests.backend.test_large import field
from tests.storage import everything


@pytest.mark.parametrize("declare", [everything.declare, lambda: field()[0]], ids=["every family", "slabs"])
def test_it_compiles_for_arm(declare, monkeypatch):
    sources, compile_module = [], jit.compile_module
    monkeypatch.setenv("PPL_VECTOR_WIDTH", "2")
    monkeypatch.setattr(jit, "compile_module", lambda source: sources.append(source) or compile_module(source))
    assert declare()._compiler().declared.address
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine("neoverse-n1", opt=2)
    assembly = "".join(
        machine.emit_assembly(jit.prepared(source, machine, llvm.get_global_context())) for source in sources
    )
    assert "fmla" in assembly and ".2d" in assembly


@pytest.mark.parametrize("width", [2, 4, 8])
def test_the_width_can_be_set(width, monkeypatch):
    monkeypatch.setenv("PPL_VECTOR_WIDTH", str(width))
    assert jit.host_lanes() == width
