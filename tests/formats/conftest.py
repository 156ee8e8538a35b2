from tests.core.conftest import rig, start

__all__ = ["rig", "start"]
