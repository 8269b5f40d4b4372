"""The same environment for every test, whatever the caller has exported."""

import gc
import os
import re

import hypothesis

pytest_plugins = ["tests.support.servers", "tests.support.clouds", "tests.support.logs"]

# What steers shardfit, TensorFlow, Python's own output, or a cloud's client. oneDNN may be turned off, since
# the tests must pass with any processor's rounding.
_STEERING = re.compile(
    r"(SHARDFIT|TF(?!_ENABLE_ONEDNN)|KERAS|XLA|GRPC|GOOGLE|GCE|STORAGE_EMULATOR|AWS|AZURE|AZURITE|MINIO|KUBERNETES_SERVICE)_.*"
    r"|PYTHON(DONTWRITEBYTECODE|WARNINGS|DEVMODE|OPTIMIZE|PROFILEIMPORTTIME|IOENCODING|SAFEPATH)|HELM_(NAMESPACE|DEBUG)|FORCE_COLOR"
)
for name in filter(_STEERING.fullmatch, list(os.environ)):
    del os.environ[name]
no_proxy = ",".join(filter(None, ["127.0.0.1,localhost", os.environ.get("no_proxy") or os.environ.get("NO_PROXY")]))
os.environ |= {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "no_proxy": no_proxy,
    "NO_PROXY": no_proxy,
    # No client finds the caller's credentials, or looks for a metadata server.
    "NO_GCE_CHECK": "true",
    "CLOUDSDK_CONFIG": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}

gc.set_threshold(100_000)  # as the command does; TensorFlow's graphs make millions of objects

# The same examples in every run, and none kept from an earlier one.
hypothesis.settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("repeatable")
