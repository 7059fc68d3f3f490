"""The engines that sample and score, and the worker that runs them."""
