import os

# The suite chooses its own stores.
os.environ.pop("TIDEGATE_STORE", None)

pytest_plugins = ["pytester", "tests.support.redis"]
