import subprocess
import sys


def test_importing_dreamd_imports_no_adapter_and_no_framework():
    code = "import sys, dreamd; print([m for m in sys.modules if m.startswith(('dreamd.adapters', 'agents', 'lang'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
