"""C programs that link an exported library, and run with no Python, compiler or Tilewright in sight."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from export_kernels import lookup, paged_decode, softmax

from native_programs import WARNINGS, build_c


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_paged_attention_on_several_threads_at_other_sizes(tmp_path):
    q, y, k, v = (torch.empty(shape) for shape in [(2, 4, 32)] * 2 + [(3, 16, 2, 32)] * 2)
    pages, lengths = torch.zeros(2, 2, dtype=torch.int32), torch.ones(2, dtype=torch.int32)
    paged_decode.compile(q, k, v, pages, lengths, y).save(tmp_path)
    program = build_c(tmp_path, Path(__file__).with_name("paged_attention.c"), "paged_decode")
    assert output_of(program, env={}) == "all agree\n"

    library = tmp_path / "libpaged_decode.so"
    needed = [line.split("[")[1] for line in output_of("readelf", "-d", library).splitlines() if "NEEDED" in line]
    assert {name.split(".")[0] for name in needed if not name.startswith("ld-")} <= {
        "libc",
        "libm",
        "libstdc++",
        "libgcc_s",
        "libdl",
        "libpthread",
    }
    symbols = output_of("nm", "-D", "--defined-only", library).split()[2::3]
    assert all(symbol.startswith("paged_decode_") for symbol in symbols)


RESULTS = r"""
#include <stdio.h>
#include <stdlib.h>
#include "lookup.h"
#include "softmax.h"

int main(void) {
  float numbers[] = {1, 2, 3, 4, 5, 6};
  int32_t picked[] = {2, 0, 1};
  const int64_t by_columns[] = {1, 3};
  tilewright_tensor table = {numbers, TILEWRIGHT_FLOAT32, 2, {3, 2}, by_columns};
  tilewright_tensor ids = {picked, TILEWRIGHT_INT32, 1, {3}, NULL}, rows, sums;
  if (lookup_run_shapes(&table, &ids, 2, &rows, &sums) != TILEWRIGHT_OK) return 1;
  printf("%d %d %d\n", (int)rows.shape[0], (int)rows.shape[1], (int)sums.rank);
  if (lookup_run(&table, &ids, 2, &rows, &sums) != TILEWRIGHT_ERROR_VALUE) return 2;
  puts(lookup_last_error());
  rows.data = malloc(16), sums.data = malloc(8);
  if (lookup_run(&table, &ids, 3, &rows, &sums) != TILEWRIGHT_ERROR_SHAPE) return 3;
  puts(lookup_last_error());
  if (lookup_run(&table, &ids, 2, &rows, &sums) != TILEWRIGHT_OK) return 4;
  if (softmax_run(&rows, &rows) != TILEWRIGHT_ERROR_VALUE) return 5;
  printf("%g %g\n", ((float*)sums.data)[0], ((float*)sums.data)[1]);
  return lookup_call(7, NULL, 0, 0) != TILEWRIGHT_ERROR_VALUE;
}
"""


def test_results_are_shaped_then_filled_and_two_libraries_share_a_program(tmp_path):
    lookup.compile(torch.ones(4, 4), torch.zeros(3, dtype=torch.int32), 2).save(tmp_path)
    softmax.compile(torch.ones(4, 2)).save(tmp_path)
    (tmp_path / "main.c").write_text(RESULTS)
    assert output_of(build_c(tmp_path, tmp_path / "main.c", "lookup", "softmax"), env={}).splitlines() == [
        "2 2 1",
        "lookup_run: 'result0' has no memory",
        "lookup_run: 'result0' must be FLOAT32[3, 2], but is FLOAT32[2, 2]",
        "9 5",
    ]
    output_of("c++", "-fsyntax-only", *WARNINGS, "-x", "c++", tmp_path / "lookup.h")


ANY_PROCESSOR = r"""
#include <stdio.h>
#include "softmax.h"

int main(void) {
  float in[40] = {0}, out[40] = {0};
  tilewright_tensor x = {in, TILEWRIGHT_FLOAT32, 2, {1, 40}, NULL}, y = {out, TILEWRIGHT_FLOAT32, 2, {1, 40}, NULL};
  const int status = softmax_run(&x, &y);
  printf("%d %g %s", status, out[39], softmax_last_error());
  return 0;
}
"""


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
@pytest.mark.parametrize(
    ("isas", "printed"),
    [
        (["avx512", "baseline", "avx2"], "0 0.025 "),
        (["avx512", "avx2"], "7 0 softmax_run: it needs a processor with avx2"),
    ],
)
def test_an_old_processor_gets_its_own_code_or_an_error(tmp_path, isas, printed):
    softmax.compile(torch.ones(4, 40)).save(tmp_path, isas=isas)
    (tmp_path / "main.c").write_text(ANY_PROCESSOR)
    assert output_of("qemu-x86_64", "-cpu", "Nehalem", build_c(tmp_path, tmp_path / "main.c", "softmax")) == printed
