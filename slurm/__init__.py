"""The template of the script that `charter submit` gives to sbatch."""

from pathlib import Path

TEMPLATE = Path(__file__).resolve().with_name("job.sbatch.jinja")
