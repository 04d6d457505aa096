import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuready.records import wire
from tpuready.records.compiling import Module, Request

decode = wire.Decoder([Module, Request])


@given(st.builds(Request, st.builds(Module), st.text(), st.none() | st.integers()))
def test_a_record_crosses_as_one_line(record):
    line = wire.encode(record)
    assert line.count(b"\n") == 1
    assert decode(line) == record


@pytest.mark.parametrize("line", [b"", b'{"@": "Popen"}', b'{"@": "Module"}', b'{"code": 1}', b'{"@": "Mod'])
def test_anything_else_is_a_value_error(line):
    with pytest.raises(ValueError):
        decode(line)
