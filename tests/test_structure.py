"""The package's layers, and the machine code that other processors would get."""

import ast
import platform

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from knn_xp.kernels.cpu.tile import ARRAYS, emit_tile, shape_for
from tests.processes import ROOT, output_of, start

LAYERS = ("core", "kernels", "search", "functions", "estimators", "datasets", "grid", "plot")


def test_imports_point_down_the_layers():
    for file in (ROOT / "knn_xp").rglob("*.py"):
        layer = file.relative_to(ROOT / "knn_xp").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if (
                layer != "__init__"
                and isinstance(node, ast.ImportFrom)
                and node.module.startswith("knn_xp")
            ):
                assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(layer), (
                    file,
                    node.module,
                )


def tile_assembly(triple, cpu, flags):
    shape, module = shape_for(triple.partition("-")[0], flags), ir.Module()
    elements = [
        ir.IntType(16) if name in ("queries", "rows") else ir.FloatType() for name in ARRAYS
    ]
    signature = ir.FunctionType(
        ir.IntType(64), [*(element.as_pointer() for element in elements), ir.IntType(64)]
    )
    function = ir.Function(module, signature, "tile")
    builder = ir.IRBuilder(function.append_basic_block())

    def pointer(name, offset, count):
        at = ARRAYS.index(name)
        return builder.bitcast(
            builder.gep(function.args[at], [offset]),
            ir.VectorType(elements[at], count).as_pointer(),
        )

    builder.ret(emit_tile(builder, shape, function.args[-1], pointer))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, opt=3)
    code = llvm.parse_assembly(str(module))
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(code, passes)
    return shape, machine.emit_assembly(code)


@pytest.mark.parametrize(
    ("triple", "cpu", "flags", "instructions", "register"),
    [
        ("x86_64-linux-gnu", "x86-64", [], ("pmaddwd",), "xmm"),
        ("x86_64-linux-gnu", "haswell", ["+avx2"], ("vpmaddwd",), "ymm"),
        ("x86_64-linux-gnu", "skylake-avx512", ["+avx512bw"], ("vpmaddwd",), "zmm"),
        ("x86_64-linux-gnu", "icelake-server", ["+avx512bw"], ("vpdpwssd",), "zmm"),
        ("x86_64-linux-gnu", "znver4", ["+avx512bw"], ("vpdpwssd",), "zmm"),
        ("aarch64-linux-gnu", "neoverse-n1", [], ("smlal", "smlal2"), ".4s"),
    ],
)
def test_the_tile_becomes_int16_products_in_registers(triple, cpu, flags, instructions, register):
    if triple.startswith("x86") and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("llvmlite has no x86 target here")
    shape, assembly = tile_assembly(triple, cpu, flags)
    lines = [line.split() for line in assembly.splitlines() if line.strip()]
    products = [i for i, words in enumerate(lines) if words[0] in instructions]
    # The first step starts the sums, and the loop that follows adds to them.
    products = products[-shape.queries * shape.vectors :]
    assert len(products) == shape.queries * shape.vectors
    assert all(register in " ".join(lines[i]) for i in products)
    loop = " ".join(word for words in lines[products[0] : products[-1]] for word in words)
    assert "%rsp" not in loop
    assert "[sp" not in loop


def test_other_processors_get_blas():
    assert shape_for("riscv64", []) is None


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
def test_narrower_vectors_give_the_same_answers():
    tests = [
        "tests/test_search.py",
        "-k",
        "(test_ties or test_any_k) and not core and (float32 or any_k)",
    ]
    output_of(
        start(
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            *tests,
            NUMBA_CPU_NAME="x86-64",
            NUMBA_CPU_FEATURES="",
        )
    )
