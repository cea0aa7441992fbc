import subprocess
import sys


def test_an_adapter_loads_no_library_until_it_is_imported_itself():
    program = "import sys, replayserve.adapters.d2c, replayserve.adapters.jaxrl; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    modules = set(loaded.stdout.split())
    assert {"replayserve.adapters.d2c", "replayserve.adapters.jaxrl"} <= modules
    assert not modules & {"torch", "d3rlpy", "gymnasium", "stable_baselines3", "tensordict", "jax"}
