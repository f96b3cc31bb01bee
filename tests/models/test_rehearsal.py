"""The rehearsal readies the very kernels that a real fit calls."""

import os
import subprocess
import sys

PROGRAM = """
import numpy as np, pandas as pd
import fullcount as fc
from fullcount.models import area_kernels, cross_kernels, kernels
from fullcount.models.rehearsal import rehearsing

used = kernels.number_cells, kernels.logistic_pass
used += area_kernels.area_modes, cross_kernels.cross_blocks
with rehearsing(lambda: False):
    assert not any(kernel.signatures for kernel in used)
with rehearsing(lambda: True):
    ready = [list(kernel.signatures) for kernel in used]
assert all(ready)

random = np.random.default_rng(0)
a, area = random.integers(5, size=(2, 2000))
x, y = random.normal(size=2000), (random.random(2000) < 0.2 + area / 8).astype(int)
frame = pd.DataFrame({"a": a.astype(str), "area": area.astype(str), "x": x, "y": y})
fc.fit(frame, "y ~ a + x", random_intercept="area")
assert [kernel.signatures for kernel in used] == ready
"""
HELPED = """
import time, psutil
from fullcount.models.cross_kernels import cross_blocks
from fullcount.models.rehearsal import rehearsing

children, once = psutil.Process().children, iter([True])
with rehearsing(lambda: next(once, False)):
    (helper,) = children()
    while not cross_blocks.is_stored() and helper.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.05)
assert cross_blocks.is_stored() and not cross_blocks.signatures and not children()

once = iter([True])
with rehearsing(lambda: next(once, False)):
    assert not children()
"""


def passes(program, **settings):
    words, env = [sys.executable, "-c", program], os.environ | settings
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_real_fit_needs_no_kernel_that_the_rehearsal_left_out():
    passes(PROGRAM, FULLCOUNT_WORKERS="1")


def test_a_rehearsal_runs_with_the_compiler_switched_off():
    program = "from fullcount.models.rehearsal import *\nwith rehearsing(lambda: True): pass"
    passes(program, FULLCOUNT_WORKERS="2", NUMBA_DISABLE_JIT="1")


def test_a_helper_compiles_only_the_first_time_and_ends_with_the_block(tmp_path):
    passes(HELPED, FULLCOUNT_WORKERS="2", NUMBA_CACHE_DIR=str(tmp_path))
