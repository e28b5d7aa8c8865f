import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLE = Path(__file__).parents[2] / "examples" / "soft_sensor.ipynb"
BEFORE = "import os, sys; sys.modules['pandas'] = None"
AFTER = """
assert not [name for name in os.environ if name.endswith("_THREADS")]
assert backtest.summary.rmse < backtest.summary.baselines["last lab value"].rmse
"""


@pytest.mark.slow
def test_the_example_runs_in_a_kernel_that_has_no_pandas(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # so that no kernel of the user's is taken
        monkeypatch.setenv(variable, str(tmp_path))
    for variable in [name for name in os.environ if name.endswith("_THREADS")]:
        monkeypatch.delenv(variable)
    notebook = nbformat.read(EXAMPLE, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    first, last = map(nbformat.v4.new_code_cell, (BEFORE, AFTER))
    notebook.cells = [first, *notebook.cells, last]
    NotebookClient(notebook, timeout=300).execute(cwd=str(tmp_path))

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [one for one in outputs if one.get("name") == "stderr"]
    assert sum("image/svg+xml" in one.get("data", ()) for one in outputs) == 3
    printed = "".join(one.get("text", "") for one in outputs)
    predicted, backtested = re.findall(r"RMSE of \w+: (\S+)", printed)
    assert predicted == backtested
