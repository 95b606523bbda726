import os
import subprocess

import pytest

from support.fake import build_program, compile_c, record

# Shaped as nvcc hands a .cu file to the host compiler, with a lambda as the first code.
GENERATED = """\
#line 1 "user.cu"
extern "C" int cuMemAlloc_v2(void *, unsigned long);
auto work = [] {
  long address;
  cuMemAlloc_v2(&address, 8);
};
int main() { work(); }
"""


def test_a_line_in_a_lambda_is_in_the_users_file_and_not_in_nvccs(tmp_path, driver):
    (tmp_path / "tmpxft_1_user.cudafe1.cpp").write_text(GENERATED)
    subprocess.run(["c++", "-g", "-c", "tmpxft_1_user.cudafe1.cpp"], cwd=tmp_path, check=True)
    search = f"-Wl,--disable-new-dtags,-rpath,{driver.parent}"
    program = compile_c(tmp_path / "tmpxft_1_user.cudafe1.o", tmp_path / "user", driver, search)
    _, trace = record(tmp_path, program)
    assert trace.source(0).place == "user.cu:4"


ALLOCATING = """\
// Größe
int cuMemAlloc_v2(void *, unsigned long);
int main(void) {
  long address;\f
  return cuMemAlloc_v2(&address, 8);
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_source_text_is_found_however_the_file_was_saved(tmp_path, driver, encoding, newline):
    (source := tmp_path / "my program.c").write_text(ALLOCATING, encoding, newline=newline)
    _, trace = record(tmp_path, build_program(source, driver, name=tmp_path / "program"))
    frame = trace.source(0)
    assert (frame.line, frame.text) == (5, "return cuMemAlloc_v2(&address, 8);")


def test_a_path_that_is_not_utf_8_is_named_as_the_reason_for_no_lines(tmp_path, driver):
    (source := tmp_path / "program.c").write_text(ALLOCATING)
    program = build_program(source, driver, name=tmp_path / os.fsdecode(b"gr\xf6\xdfe"))
    _, trace = record(tmp_path, program)
    assert trace.header.notes == [
        "there are no source lines: the program's path is not valid UTF-8"
    ]
