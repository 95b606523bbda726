"""`replay`, `diff`, `doctor` and `demo` as users run them."""

import os
import shlex
import stat

import pytest

from support.fake import compile_c
from support.running import TRACES, graphreel, graphreel_json

EFFECTS = TRACES / "update-effects.reel"


def test_a_replay_is_a_trace_and_diff_finds_the_same_divergences(tmp_path):
    result = graphreel_json("replay", EFFECTS, "--on", "HIP", "--device", "soft", cwd=tmp_path)
    assert result["device"]["kind"] == "soft" and result["replayed"] > 50 and result["skipped"] == 0
    assert (result["compared_bytes"], result["differing_bytes"]) == (0, None)
    output = tmp_path / "update-effects-replay.reel"
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    assert graphreel_json("diff", EFFECTS, output)["divergences"] == result["divergences"]
    assert len(graphreel_json("diff", output, EFFECTS)["divergences"]) == 3
    assert graphreel("diff", EFFECTS, output).returncode == 1
    assert graphreel("diff", output, output).returncode == 0
    assert graphreel_json("info", output)["vendor"] == "hip"


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["-o", EFFECTS], {}, "is the input"),
        (["--force", "-o", EFFECTS], {}, "is the input"),
        (["--device", "first"], {}, "neither a GPU's number nor 'soft'"),
        (["--on", "cuda", "--device", "soft"], {}, "runs only HIP"),
        (["--driver", "missing.so"], {}, "is not a file"),
        (["--driver", EFFECTS], {}, "cannot load the runtime"),
        (["--driver", "FAKE"], {"FAKE_NO_DEVICE": "1"}, "did not start: NO_DEVICE"),
        (["--driver", "FAKE", "--device", "4"], {}, "no device 4"),
        (["--driver", "FAKE", "--device", "soft"], {}, "is no HIP runtime"),
        (["--device", "soft"], {"XDG_CACHE_HOME": "empty"}, "graphreel setup"),
    ],
)
def test_bad_input_gets_one_clear_message(tmp_path, driver, arguments, environment, message):
    arguments = [driver if each == "FAKE" else each for each in arguments]
    done = graphreel("replay", EFFECTS, *arguments, cwd=tmp_path, env=os.environ | environment)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr
    assert not list(tmp_path.iterdir())


def test_an_unknown_rocm_is_named(tmp_path):
    source = tmp_path / "old.c"
    source.write_text(
        "int hipInit(int flags) { return 0; }\n"
        "int hipRuntimeGetVersion(int *version) { *version = 50731921; return 0; }\n"
    )
    library = compile_c(source, tmp_path / "libamdhip64.so.5", "-shared", "-fPIC")
    done = graphreel("replay", EFFECTS, "--driver", library, "--device", "soft", cwd=tmp_path)
    assert done.returncode == 2 and "HIP 5.7, and graphreel knows ROCm 6 and 7" in done.stderr


def test_the_doctor_finds_the_soft_gpu():
    abilities = {each["name"]: each for each in graphreel_json("doctor")["abilities"]}
    assert abilities["replay on the soft GPU"]["works"]
    assert "HIP 6.3" in abilities["replay on the soft GPU"]["detail"]


def test_the_demo_explains_real_divergences_in_a_screenful(tmp_path):
    done = graphreel("demo", cwd=tmp_path)
    assert done.returncode == 0 and len(done.stdout.splitlines()) <= 44
    assert "the graph holds 8.0 where the eager run passes 0.5" in done.stdout.splitlines()[3]
    for words in "soft GPU", "NVIDIA", "kept the old value", "crashed", "did not make node 2":
        assert words in " ".join(done.stdout.split())
    *command, shown = shlex.split(done.stdout.splitlines()[-1])
    assert command == ["graphreel", "view"]
    assert graphreel("check", shown).stdout.splitlines()[0] in done.stdout
    assert "error[stale-pointer]" in done.stdout
    assert not list(tmp_path.iterdir())
