"""The one folder that uses Ray: starting a private one, finding its nodes, and workers as its actors."""

from charter.launch.privacy import keep_quiet

keep_quiet()  # Ray reads its switches when it is imported.
