"""The rule in .clang-tidy that keeps a kernel's key complete."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

OPERATOR = """
namespace at { struct Tensor { int dim() const; }; }
namespace torch_vk {
struct Value { Value operator-() const; };
struct Launch {
  template <class T> T specialize(T);
  template <class F> void run(F) {}
};
enum class Mode { kOne, kOther };
struct Job {
  bool keyed_field;
  bool field;  // forgotten
};
struct Helper {
  Helper(Launch& launch, bool it) : keyed_member(launch.specialize(it)), member(it) {}
  Value apply(Value x) const { return keyed_member && member ? x : -x; }
  bool keyed_member;
  bool member;  // forgotten
};
void op(Value x, const Job& job, bool keyed,
        bool flag,  // forgotten
        Mode mode,  // forgotten
        int (*function)(),  // forgotten
        const at::Tensor& tensor) {  // forgotten
  Launch launch;
  launch.specialize(job.keyed_field);
  launch.specialize(keyed);
  const int rank = launch.specialize(2);
  launch.run([&] {
    const bool known = keyed && job.keyed_field && rank > 0;
    return known && flag && mode == Mode::kOne && function() && tensor.dim() && job.field ? x : -x;
  });
}
}
"""
TIDY = Path(sys.executable).with_name("clang-tidy")


@pytest.mark.once
@pytest.mark.skipif(not TIDY.exists(), reason="clang-tidy is not installed")
def test_a_forgotten_specialize_is_refused(tmp_path):
    source = tmp_path / "csrc/ops/op.cpp"
    source.parent.mkdir(parents=True)
    source.write_text(OPERATOR)
    rules = f"--config-file={Path(__file__).parents[2] / '.clang-tidy'}"
    command = [TIDY, "--experimental-custom-checks", rules, source, "--", "-std=c++20"]
    report = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    refused = {int(line) for line in re.findall(r"op.cpp:(\d+):.*unkeyed-choice", report)}
    assert refused == {n for n, line in enumerate(OPERATOR.split("\n"), 1) if "forgotten" in line}
