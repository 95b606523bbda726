import subprocess

from support.fake import compile_c, record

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
