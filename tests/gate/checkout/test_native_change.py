"""Which native functions a change may have touched."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tazza_gate.checkout.change import native

C = """
#include <Python.h>
#define ROUNDS 10
#define TWICE (2 * \\
    ROUNDS)
typedef struct { int slots; } Table;
static int limit = 5;
static int step(int x) { return x + 1; /* } */ }
__attribute__((noinline)) static int
mix(int x)
{
    for (int i = 0; i < TWICE; i++) { x = step(x); }
    return x;
}
namespace lib {
int find(Table *table) { puts("{"); return table->slots; }
int quote(int x) { return x % limit; }
void start(void) { int idle = 1; }
}
static PyMethodDef methods[] = {{"mix", mix}, {"quote", quote}};
PyObject *PyInit_lib(void) { return create(methods); }
"""
CYTHON = """
SIZE = 10

cdef class Quoter:
    cdef bint strict

    def __call__(self, text):
        return self.quote(text)

    @cython.boundscheck(False)
    cdef str quote(
        self, text
    ):
        return text[:SIZE]

cdef class Unquoter:
    def __call__(self, text):
        return self.unquote(text)

    cdef str unquote(self, text):
        return text
"""
RUST = """
const SIZE: usize = 4;
impl<'a> Reader<'a> {
    #[pyo3(signature = (x))]
    pub fn read(&self, x: u8) -> u8 { if x == b'{' { 1 } else { 2 } }
    fn size(&self) -> usize { SIZE }
}
"""
SOURCES = {"x.c": C, "x.pyx": CYTHON, "x.rs": RUST}


@pytest.mark.parametrize(
    ("file", "old", "new", "reached"),
    [
        ("x.c", "/* } */", "/* another comment */", set()),
        ("x.c", "x + 1", "x + 2", {"step", "mix"}),
        ("x.c", "ROUNDS 10", "ROUNDS 11", {"mix"}),
        ("x.c", "int slots;", "long pad; int slots;", {"find"}),
        ("x.c", "limit = 5", "limit = 7", {"quote"}),
        ("x.c", "idle = 1;", "idle = 2;", {"start"}),
        ("x.c", "idle = 1;", "idle = 1; limit = 9;", {"start", "quote"}),
        ("x.c", '{"mix", mix}, ', '{"mix", mix}, {"find", find}, ', {"PyInit_lib"}),
        ("x.c", "#include <Python.h>", '#pragma GCC optimize("O0")', None),
        ("x.c", "return x;\n}", "return x;", None),
        ("x.pyx", "return text\n", "return text + ''\n", {"unquote"}),
        ("x.pyx", "SIZE = 10", "SIZE = 20", {"quote"}),
        ("x.pyx", "(False)", "(True)", {"quote"}),
        ("x.pyx", "cdef bint strict", "cdef bint strict, quick", set()),
        ("x.pyx", "SIZE = 10", "# cython: wraparound=True\nSIZE = 10", None),
        ("x.rs", "{ 2 }", "{ 3 }", {"read"}),
        ("x.rs", "= 4", "= 8", {"size"}),
    ],
)
def test_a_change_reaches_its_functions_and_their_users(file, old, new, reached):
    assert old in SOURCES[file]
    assert native.touched({file: SOURCES[file]}, {file: SOURCES[file].replace(old, new)}).reached == reached


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(st.sampled_from(sorted(SOURCES)), st.integers(0, 600), st.text("{}();#=\"'/*\\\n @a", max_size=4))
def test_any_edit_is_read_and_an_unchanged_source_has_none(file, place, text):
    edited = {file: SOURCES[file][:place] + text + SOURCES[file][place:]}
    found = native.touched({file: SOURCES[file]}, edited)
    assert found.reached is None or found.edited <= found.reached <= found.functions
    assert native.touched(edited, edited).reached == set()
