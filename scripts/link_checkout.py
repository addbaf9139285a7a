"""Puts this checkout and its entry points into the running Python's environment."""

import configparser
import site
from pathlib import Path

import tomllib

checkout, packages = Path(__file__).resolve().parents[1], Path(site.getsitepackages()[0])
(packages / "torch_vk.pth").write_text(f"{checkout}\n")

# Under another name, so that pip does not take it for an installation.
metadata = packages / "torch_vk_checkout-0.dist-info"
metadata.mkdir(exist_ok=True)
(metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: torch-vk-checkout\nVersion: 0\n")
entry_points = configparser.ConfigParser()
entry_points.read_dict(tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["entry-points"])
with (metadata / "entry_points.txt").open("w") as file:
    entry_points.write(file)
