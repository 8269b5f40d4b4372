"""`pip install ./examples/gpu`: the same shardfit, with `tensorflow[and-cuda]` in place of `tensorflow-cpu`.

The two share their files, and an extra can only add dependencies. All else is read from the root's pyproject.toml.
"""

import re
import tomllib
from pathlib import Path

from setuptools import find_packages, setup

settings = tomllib.loads(Path("../../pyproject.toml").read_text())
project = settings["project"]
requirements = {
    re.sub(r"^tensorflow(-cpu)?([>=][^;]*).*", r"tensorflow[and-cuda]\2", each) for each in project["dependencies"]
}

setup(
    **{key: project[key] for key in ("name", "version", "description", "license")},
    python_requires=project["requires-python"],
    install_requires=sorted(requirements),
    extras_require=project["optional-dependencies"],
    entry_points={"console_scripts": [f"{name} = {target}" for name, target in project["scripts"].items()]},
    packages=find_packages("../..", **settings["tool"]["setuptools"]["packages"]["find"]),
    package_dir={"trainer": "../../trainer"},
    package_data=settings["tool"]["setuptools"]["package-data"],
)
