"""The rehearsal readies the very kernels that a real fit calls."""

import subprocess
import sys

PROGRAM = """
import numpy as np, pandas as pd
import fullcount as fc
from fullcount.models import area_kernels, cross_kernels, kernels
from fullcount.models.rehearsal import rehearse

used = kernels.number_cells, kernels.logistic_pass
used += area_kernels.area_modes, cross_kernels.cross_blocks
rehearse(lambda: False)
assert not any(kernel.signatures for kernel in used)
rehearse(lambda: True)
ready = [list(kernel.signatures) for kernel in used]
assert all(ready)

random = np.random.default_rng(0)
a, area = random.integers(5, size=(2, 2000))
x, y = random.normal(size=2000), (random.random(2000) < 0.2 + area / 8).astype(int)
frame = pd.DataFrame({"a": a.astype(str), "area": area.astype(str), "x": x, "y": y})
fc.fit(frame, "y ~ a + x", random_intercept="area")
assert [kernel.signatures for kernel in used] == ready
"""


def test_a_real_fit_needs_no_kernel_that_the_rehearsal_left_out():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
