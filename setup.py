"""Installs the top-level folders under one name, `charter`."""

from pathlib import Path

from setuptools import find_packages, setup

FOLDERS = ["data_prep", "training", "launch", "configs", "slurm"]

setup(
    name="charter-align",
    version="0.4.0",
    description="Align language models to written principles, on Ray and DeepSpeed ZeRO",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license_expression="Apache-2.0",
    license_files=["LICENSE"],
    python_requires=">=3.14",
    packages=[
        "charter",
        *(f"charter.{folder}" for folder in FOLDERS),
        *(f"charter.{folder}.{name}" for folder in FOLDERS for name in find_packages(folder)),
    ],
    package_dir={f"charter.{folder}": folder for folder in FOLDERS},
    package_data={
        "charter": ["py.typed"],
        "charter.configs": ["*/*.yaml", "*/*.jsonl", "*/*.jinja", "*/*.txt"],
        "charter.slurm": ["*.jinja"],
    },
    include_package_data=False,
    install_requires=[
        "datasets>=5.2,<6",
        "deepspeed>=0.20.4,<0.21",
        "filelock>=3.16",
        "huggingface-hub>=1",
        "jinja2>=3.1",
        "matplotlib>=3.9",
        "numpy>=2",
        "omegaconf>=2.3,<3",
        "openai>=3.77,<4",
        "peft>=0.22,<1",
        "psutil>=6",
        "pydantic>=2.11,<3",
        "pytorch-optimizer>=4.1,<5",
        "pyyaml>=6",
        "rapidfuzz>=3",
        "ray>=2.61,<3",
        "rich>=13",
        "safetensors>=0.5",
        "tokenizers>=0.22",
        "torch>=2.11,<3",
        "transformers>=5.17,<6",
        "typer>=0.16",
        "wandb>=0.32,<1",
    ],
    extras_require={
        "dev": [
            *("build", "hypothesis", "import-linter", "mypy", "pytest", "ruff", "types-psutil", "types-PyYAML"),
            *("accelerate", "fastapi", "uvicorn"),  # For `transformers serve`, the server that tests the api engine.
            *("playwright", "scipy", "trl"),
        ],
        "vllm": ["vllm>=0.32,<0.37"],
    },
    entry_points={"console_scripts": ["charter = charter.launch.cli:main"]},
)
