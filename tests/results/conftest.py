"""One run on an image directory whose class names need escaping in CSV, HTML and a terminal."""

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image
from sklearn.datasets import load_digits

import evocnn


@pytest.fixture(scope="session")
def class_names():
    return ['=1+1 "a"', "<b>it's\\x", "$猫$ \x1b[31m"]


@pytest.fixture(scope="session")
def image_directory(class_names, shared_directory):
    """Some images are mislabeled, so that the report has misclassifications to show."""
    directory, digits = shared_directory / "digit-images", load_digits()
    with FileLock(shared_directory / "digit-images.lock"):
        if not directory.exists():
            for index in np.flatnonzero(digits.target < 3):
                name = class_names[(digits.target[index] + (index % 15 == 0)) % 3]
                (directory / name).mkdir(parents=True, exist_ok=True)
                image = Image.fromarray((digits.images[index] * 15).astype("u1"))
                image.save(directory / name / f"{index}.png")
    return directory


@pytest.fixture(scope="session")
def image_run(cli, small_space_args, image_directory, shared_directory):
    """Copy it before changing it."""
    run = shared_directory / "<i>run"
    options = ("--candidates", 5, "--population", 3, "--seed", 2, "--max-params", "20k")
    options += ("--quiet", "--out", run)
    with FileLock(shared_directory / "image-run.lock"):
        if not run.exists():
            assert cli("search", image_directory, *options, *small_space_args).stderr == ""
    return run


@pytest.fixture(scope="session")
def image_export(image_run, tmp_path_factory):
    return evocnn.open(image_run).export(tmp_path_factory.mktemp("model"), format="onnx")
