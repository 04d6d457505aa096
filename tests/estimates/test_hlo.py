import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuready.estimates import hlo
from tpuready.estimates.hlo import Array

arrays = st.builds(Array, st.sampled_from(["f32", "bf16", "pred", "s32"]), st.lists(st.integers(0, 999)).map(tuple))
shapes = st.recursive(arrays, lambda inner: st.lists(inner, max_size=7))


def written(shape, dynamic):
    if isinstance(shape, list):
        parts = [f"/*index={at}*/" * (at == 5) + written(each, dynamic) for at, each in enumerate(shape)]
        return f"({', '.join(parts)})"
    sizes = ",".join("<=" * dynamic + str(size) for size in shape.dims)
    return f"{shape.dtype}[{sizes}]" + ("{1,0:T(8,128)S(5)}" if len(shape.dims) == 2 else "")


@given(shape=shapes, dynamic=st.booleans(), op_name=st.text("ab/(){}, =", max_size=12))
def test_an_instruction_is_read_back_whatever_its_shape_and_name(shape, dynamic, op_name):
    line = (
        f'  ROOT %a.1 = {written(shape, dynamic)} all-reduce(%b, %c.2), to_apply=%add, metadata={{op_name="{op_name}"}}'
    )
    found = hlo.parse_instruction(line)
    assert (found.arrays, found.opcode, found.operands) == (shape, "all-reduce", ["b", "c.2"])
    assert (found.op_name, found.attributes, found.called("to_apply")) == (op_name, ", to_apply=%add", ["add"])


@pytest.mark.parametrize("text", ["", "HloModule m\nENTRY main {\n  ROOT a = f32[] constant(0)\n}"])
def test_text_in_another_form_is_never_taken_for_an_empty_program(text):
    with pytest.raises(ValueError, match="HLO"):
        hlo.parse(text)


def test_the_model_imports_no_framework():
    code = "import sys, tpuready.estimates.memory; print({'jax', 'jaxlib', 'numpy', 'tensorflow'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
