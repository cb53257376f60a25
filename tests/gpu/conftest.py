import sys

# These need a plugin that takes over the whole process; make/gpu.mk passes it with -p.
_PLUGINS = {"test_compile.py": "compiler", "test_harness.py": "interpreter", "test_launches.py": "interpreter"}
collect_ignore = [name for name, plugin in _PLUGINS.items() if f"tests.gpu.{plugin}" not in sys.modules]
